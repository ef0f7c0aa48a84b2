"""How long things are kept."""

from perdure.runtime.core.declared import Declared


class RetentionConfig(Declared):
    pass
