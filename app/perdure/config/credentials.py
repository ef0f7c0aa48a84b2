"""An alias's `credentials`: the cloud whose credential chain gives its tokens."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from perdure.core.models import StrictModel

_Text = Annotated[str, Field(min_length=1)]
_SETTINGS = {"aws": ("region", "profile"), "google": ("scope",), "azure": ("scope", "client_id")}


class CloudCredentials(StrictModel):
    cloud: Literal["aws", "google", "azure"]
    region: Annotated[str, Field(pattern=r"^[a-z0-9-]+$")] | None = None
    profile: _Text | None = None
    scope: _Text | None = None
    client_id: _Text | None = None
    """Of a user-assigned managed identity, or of a workload identity."""

    @model_validator(mode="before")
    @classmethod
    def _expand_cloud_name(cls, data: object) -> object:
        return {"cloud": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _fits_its_cloud(self) -> Self:
        known = _SETTINGS[self.cloud]
        for name in self.model_dump(exclude_none=True, exclude={"cloud"}):
            if name not in known:
                raise ValueError(f"{self.cloud} takes {' and '.join(known)}, but not {name}")
        return self
