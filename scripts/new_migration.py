"""Draft the next migration from the tables in hepacs/store: python scripts/new_migration.py what_changed"""

import importlib
import pkgutil
import sys
import tempfile
from pathlib import Path

from alembic.autogenerate import produce_migrations, render_python_code
from alembic.migration import MigrationContext
from alembic.operations.ops import UpgradeOps

import hepacs.store
from hepacs.settings import Settings
from hepacs.store.base import Base, UtcDateTime
from hepacs.store.database import MIGRATIONS, Database, newest_revision

TEMPLATE = '''"""{title}."""

import sqlalchemy as sa
from alembic import op

revision = "{revision}"
down_revision = "{previous}"


def upgrade() -> None:
    {operations}
'''


def plain_types(kind: str, item: object, _: object) -> str | bool:
    """A migration names only SQLAlchemy's own types, so that it outlives ours."""
    return "sa.DateTime(timezone=True)" if kind == "type" and isinstance(item, UtcDateTime) else False


def missing_migration(database: Database) -> UpgradeOps:
    """What would bring a migrated database to the tables in the code."""
    for module in pkgutil.iter_modules(hepacs.store.__path__):
        importlib.import_module(f"hepacs.store.{module.name}")
    # The indexes for searching differ by database, so only their migration describes them.
    options = {"include_name": lambda name, *_: not (name or "").startswith("search_")}
    with database.read() as session:
        context = MigrationContext.configure(session.connection(), opts=options)
        return produce_migrations(context, Base.metadata).upgrade_ops


def main(name: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        changes = missing_migration(Database(Settings(data_dir=Path(folder))))
    code = render_python_code(changes, render_item=plain_types)
    operations = "\n".join(line for line in code.splitlines() if "# ###" not in line).strip()
    previous = newest_revision()
    revision = f"{int(previous) + 1:04}"
    path = MIGRATIONS / "versions" / f"{revision}_{name}.py"
    title = name.replace("_", " ").capitalize()
    path.write_text(TEMPLATE.format(title=title, revision=revision, previous=previous, operations=operations))
    print(path)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
