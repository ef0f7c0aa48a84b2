"""How long things are kept. By default, for ever."""

from typing import Annotated

from pydantic import Field

from perdure.core.models import StrictModel

Days = Annotated[float, Field(gt=0, le=36_500, strict=True)]


class RetentionConfig(StrictModel):
    execution_days: Days | None = Field(None, description="After an execution has ended.")
    session_days: Days | None = Field(None, description="After a session's last turn began.")
    audit_days: Days | None = Field(None, description="After an entry was written.")
