"""The whole backend: it signs users in, mints their tokens and serves the page's files."""

import os
from pathlib import Path
from typing import Annotated

from fastapi import Body, Cookie, FastAPI, HTTPException, Response
from fastapi.staticfiles import StaticFiles

from perdure.client import Client

HERE = Path(__file__).parent
CLIENT = os.environ.get("CHAT_CLIENT_DIR") or HERE / "../../clients/typescript/dist"
app = FastAPI(openapi_url=None)
perdure = Client()  # PERDURE_URL, and PERDURE_API_KEY with the scope `run`


@app.post("/sign-in")
def sign_in(name: Annotated[str, Body(pattern=r"^[A-Za-z0-9]{1,40}$")], reply: Response) -> None:
    """For the demo only: it believes any name. Put your own sign-in here."""
    reply.set_cookie("user", name.lower(), httponly=True, samesite="strict")


@app.post("/sign-out")
def sign_out(reply: Response) -> None:
    reply.delete_cookie("user")


@app.post("/token")
def mint_token(user: Annotated[str | None, Cookie()] = None) -> dict[str, str]:
    if not user:
        raise HTTPException(401)
    token = perdure.users.token(user, ["triage"], expires_in=900)
    return {"user": user, "token": token, "url": os.environ["PERDURE_URL"]}


app.mount("/client", StaticFiles(directory=CLIENT))
app.mount("/", StaticFiles(directory=HERE / "page", html=True))
