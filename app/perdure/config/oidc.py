"""The identity provider whose tokens operators bring."""

from perdure.runtime.core.declared import Declared


class OidcConfig(Declared):
    pass
