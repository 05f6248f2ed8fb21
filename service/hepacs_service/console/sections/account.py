"""A user's own session, password and tokens, and the list of what a token can call."""

from collections import defaultdict
from typing import Any

from fastapi import APIRouter, HTTPException, Response
from pydantic import Field
from sqlalchemy import delete

from hepacs.domain.errors import FieldErrors
from hepacs.store import accounts
from hepacs.store.accounts import Credential, CredentialKind, User, UserRole
from hepacs.store.search import Line
from hepacs_service.console.access import API, Viewer, Visit, cookie_name, start_session
from hepacs_service.console.entries import Strict
from hepacs_service.console.public.login import BY_LINK, Password, checked_user
from hepacs_service.console.state import Link

router = APIRouter(tags=["Account"])
LINK = Link(140, "Service", "API", "/api")


class NewPassword(Strict):
    password: Password
    repeated: Password
    current: Password = Field(default="", description="Not needed in a session that began with a link.")


class NewToken(Strict):
    label: Line = Field(min_length=1, description="What it is for.")
    role: UserRole = Field(default=UserRole.VIEWER, description="The most that it may do.")
    days: int = Field(default=90, ge=1, le=3650)


def _require_person(visit: Visit) -> None:
    if visit.credential.kind is CredentialKind.TOKEN:
        raise HTTPException(403, "A token cannot do this. Sign in instead.")


@router.get(f"{API}/session")
def who_am_i(visit: Viewer) -> dict[str, Any]:
    """The user, the role that this session or token has, and the user's tokens."""
    with visit.database.read() as session:
        tokens = [accounts.describe_token(each) for each in accounts.tokens(session, visit.user)]
    return accounts.describe_user(visit.user) | {"role": visit.credential.effective_role, "tokens": tokens}


@router.get("/account", include_in_schema=False)
def account_page(visit: Viewer) -> Response:
    roles = [role for role in UserRole if visit.may(role)]
    by_link = visit.credential.label == BY_LINK
    shortest = accounts.SHORTEST_PASSWORD
    return visit.page("account.html", me=who_am_i(visit), roles=roles, by_link=by_link, shortest=shortest)


@router.delete(f"{API}/session")
def sign_out(visit: Viewer, response: Response) -> dict[str, str]:
    """End this session."""
    _require_person(visit)
    with visit.database.write() as session:
        session.execute(delete(Credential).filter_by(id=visit.credential.id))
        visit.audit(session, "sign out")
    response.delete_cookie(cookie_name(visit.settings), secure=visit.settings.console.is_https, httponly=True)
    return {"detail": "You are signed out."}


@router.put(f"{API}/password")
def set_own_password(visit: Viewer, new: NewPassword, response: Response) -> dict[str, str]:
    """Change your password. That ends all your sessions, and starts a new one here."""
    _require_person(visit)
    if new.repeated != new.password:
        raise FieldErrors({"repeated": "the two new passwords differ"})
    if visit.credential.label != BY_LINK and not checked_user(visit.request, visit.user.name, new.current):
        raise FieldErrors({"current": "this is not your password"})
    with visit.database.write() as session:
        user = session.get_one(User, visit.user.id)
        accounts.set_password(session, user, new.password)
        visit.audit(session, "set password", detail=user.name)
        csrf_token = start_session(visit.request, response, session, user, "password")
    return {"detail": "Your password is set.", "csrf_token": csrf_token}


@router.post(f"{API}/tokens", status_code=201)
def make_token(visit: Viewer, new: NewToken) -> dict[str, str]:
    """A token that acts as you. `secret` is shown only now."""
    _require_person(visit)
    with visit.database.write() as session:
        user = session.get_one(User, visit.user.id)
        secret = accounts.issue(session, user, CredentialKind.TOKEN, new.days * 86400, new.label, new.role)
        visit.audit(session, "make token", detail=f"{user.name}, {new.role}, {new.days} days")
    return {"detail": "Copy the token now. It cannot be shown again.", "secret": secret}


@router.delete(f"{API}/tokens/{{token_id}}")
def revoke_token(visit: Viewer, token_id: int) -> dict[str, str]:
    """Revoke one of your tokens. An admin can revoke anyone's."""
    with visit.database.write() as session:
        own = accounts.tokens(session, None if visit.may(UserRole.ADMIN) else visit.user)
        if not (token := next((each for each in own if each.id == token_id), None)):
            raise HTTPException(404, "You have no such token.")
        session.delete(token)
        visit.audit(session, "revoke token", detail=f"{token.user.name}, token {token.id}")
    return {"detail": "The token is revoked."}


@router.get("/api", include_in_schema=False)
def api_page(visit: Viewer) -> Response:
    schema, calls = visit.request.app.openapi(), defaultdict(list)
    for path, methods in schema["paths"].items():
        for method, call in methods.items():
            content = call.get("requestBody", {}).get("content", {})
            body = content.get("application/json", {}).get("schema", {})
            name = body.get("anyOf", [body])[0].get("$ref", "").rpartition("/")[2]
            fields = schema["components"]["schemas"][name]["properties"] if name else {}
            inputs = {each["name"]: each for each in call.get("parameters", []) if each["in"] == "query"}
            calls[call["tags"][0]].append((method.upper(), path, call["description"], inputs | fields))
    return visit.page("api.html", calls=calls)
