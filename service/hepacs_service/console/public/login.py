"""Signing in with a password or a one-time link."""

import re
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from hepacs.store import accounts, audit
from hepacs.store.accounts import LONGEST_PASSWORD, Credential, CredentialKind, User
from hepacs.store.search import Line
from hepacs_service.console.access import API, start_session
from hepacs_service.console.rendering import duration, render
from hepacs_service.console.state import address_of, console_of

router = APIRouter(tags=["Account"])
BY_LINK = "link"
Next = Annotated[str, Query(alias="next")]
Password = Annotated[str, Field(max_length=LONGEST_PASSWORD, json_schema_extra={"format": "password"})]


class Login(BaseModel):
    name: Line
    password: Password


def own_page(path: str) -> str:
    """Where to go after signing in, which is never another site."""
    return path if re.fullmatch(r"(/[A-Za-z0-9_-]+)+", path) else "/"


def checked_user(request: Request, name: str, password: str) -> User | None:
    """The user, if this is their password. Every check of a password goes through here, and is throttled."""
    console, address, name = console_of(request), address_of(request), name.lower()
    if wait := console.throttle.attempt(name, address):
        detail = f"Too many failed attempts. Try again in {duration(max(wait, 10))}."
        raise HTTPException(429, detail, {"Retry-After": str(wait)})
    with console.database.read() as session:
        user = accounts.find(session, name)
    if accounts.is_password(password, user.password_hash if user else None) and user and not user.disabled:
        console.throttle.succeeded(name, address)
        return user
    with console.database.write() as session:
        # What is typed for an unknown name is often a password.
        audit.record(session, user.name if user else "(unknown name)", "wrong password", address=address)
    return None


@router.get("/login", include_in_schema=False)
def login_page(request: Request, then: Next = "/") -> Response:
    return render(request, "login.html", then=own_page(then), problem=None)


@router.post(f"{API}/session")
def sign_in(login: Login, request: Request, response: Response) -> dict[str, str]:
    """Sign in and get a cookie. Changes made with it must carry `csrf_token` in the header X-CSRF-Token."""
    # Only JSON is taken here, which a browser lets no other site's page send.
    checked = checked_user(request, login.name, login.password)
    with console_of(request).database.write() as session:
        user = checked and session.get_one(User, checked.id, with_for_update=True)
        if not (checked and user) or user.password_hash != checked.password_hash:
            raise HTTPException(401, "The name or the password is wrong.")
        return {"csrf_token": start_session(request, response, session, user, "password")}


@router.get("/login/link", include_in_schema=False)
def follow_link(request: Request, key: str = "", then: Next = "/account") -> Response:
    if request.method == "HEAD":  # a mail scanner must not use it up
        return Response()
    with console_of(request).database.write() as session:
        link = accounts.presented(session, CredentialKind.LINK, key)
        if link is None or not session.query(Credential).filter_by(id=link.id).delete():
            problem = "This link was used already or has lapsed. Ask an admin for a new one."
            return render(request, "login.html", 401, then="/", problem=problem)
        response = RedirectResponse(own_page(then), 303)
        start_session(request, response, session, link.user, BY_LINK)
    return response
