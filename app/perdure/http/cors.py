"""CORS. With no origins it is not installed, and browsers keep other sites' pages out."""

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware

from perdure.config.cors import CorsConfig


def install(app: FastAPI, config: CorsConfig) -> None:
    if config.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=config.origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["etag", "location", "retry-after"],
        )
