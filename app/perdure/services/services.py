"""Everything that the API and the worker share in one process."""

from perdure.bus.bus import Bus
from perdure.config.settings import Settings
from perdure.services.catalog import Catalog
from perdure.services.definitions import Definitions
from perdure.services.executions import Executions
from perdure.services.inbox import Inbox
from perdure.services.planning import Planner
from perdure.store.database import Database


class Services:
    def __init__(self, settings: Settings, catalog: Catalog, database: Database, bus: Bus) -> None:
        self.settings, self.catalog, self.database, self.bus = settings, catalog, database, bus
        self.agents = Definitions(database, "agent", lambda tenant: catalog.offer(tenant).agents)
        self.executions = Executions(database, bus, Planner(catalog, self.agents))
        self.inbox = Inbox(database, bus)
