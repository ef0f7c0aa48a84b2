"""What a tenant may use."""

from perdure.runtime.core.declared import Declared


class TenantLimits(Declared):
    pass
