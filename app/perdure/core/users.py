"""End users' ids, and the keys under which their sessions are stored."""

from typing import Annotated

from pydantic import AfterValidator, Field

EVERY_USER = "*"


def check_user_id(id: str) -> str:
    """Raise ValueError unless the id can stand in a URL's path and in a header as it is."""
    if id in (".", "..", EVERY_USER) or "/" in id or id != id.strip() or not id.isprintable():
        raise ValueError(
            "a user's id is printable text with no slash and no space at either end, "
            "and is none of . .. *"
        )
    return id


UserId = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(check_user_id)]


def make_session_key(user: str | None, name: str) -> str:
    """Return the key of a session. No name begins with `@`, so no caller can write a user's key."""
    return name if user is None else f"@{user}/{name}"


def get_session_name(key: str) -> str:
    """Return the name by which callers know the session with that key."""
    return key.rpartition("/")[2]


def get_session_user(key: str) -> str | None:
    """Return the user whose session has that key, if it is a user's."""
    return key.rpartition("/")[0][1:] or None
