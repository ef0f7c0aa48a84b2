"""Deleting what is past its age."""

from perdure.services.services import Services


async def run(services: Services) -> None:
    """On every worker, until it is cancelled."""
