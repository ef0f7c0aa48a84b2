"""Everything that the API and the worker share in one process."""

from perdure.bus.bus import Bus
from perdure.config.settings import Settings
from perdure.observability.metrics import Metrics
from perdure.services.actions import Actions
from perdure.services.catalog import Catalog
from perdure.services.definitions import Definitions
from perdure.services.deletion import Deletion
from perdure.services.executions import Executions
from perdure.services.exports import Exports
from perdure.services.forks import Forks
from perdure.services.history import History
from perdure.services.inbox import Inbox
from perdure.services.launch import Launcher
from perdure.services.outlines import Outlines
from perdure.services.planning import Planner
from perdure.services.schedules import Schedules
from perdure.services.sessions import Sessions
from perdure.services.signals import Signals
from perdure.services.skills.skills import Skills
from perdure.services.snapshots import Snapshots
from perdure.services.tasks import Tasks
from perdure.services.tenants import Tenants
from perdure.services.vault import Vault
from perdure.services.webhooks import Webhooks
from perdure.services.workspace.workspaces import Workspaces
from perdure.store.database import Database


class Services:
    def __init__(self, settings: Settings, catalog: Catalog, database: Database, bus: Bus) -> None:
        self.settings, self.catalog, self.database, self.bus = settings, catalog, database, bus
        self.metrics = Metrics(database)
        self.agents = Definitions(database, "agent", lambda tenant: catalog.offer(tenant).agents)
        self.flows = Definitions(database, "flow", lambda tenant: catalog.offer(tenant).flows)
        vault = Vault(settings.secret_key)
        self.actions = Actions(database, catalog, vault)
        self.tenants = Tenants(database, catalog.counters)
        urls = {agent.webhook.url for agent in catalog.config.agents.values() if agent.webhook}
        self.webhooks = Webhooks(database, vault, catalog.egress, urls)
        self.skills = Skills(database, catalog)
        self.planner = Planner(self.actions, self.agents, self.flows, self.skills, self.webhooks)
        self.launcher = Launcher(database, bus, self.tenants)
        self.executions = Executions(database, bus, self.planner, self.launcher)
        self.signals = Signals(database, bus)
        self.snapshots = Snapshots(database, self.launcher, self.actions, self.skills)
        self.history, self.outlines = History(database), Outlines(database)
        self.inbox = Inbox(database, bus)
        self.workspaces = Workspaces(database, catalog, settings.max_file_bytes)
        self.tasks = Tasks(database, bus, self.workspaces)
        self.sessions = Sessions(database, self.workspaces)
        self.forks = Forks(database, self.launcher, self.planner, self.workspaces)
        self.schedules = Schedules(database, self.executions)
        self.deletion = Deletion(database, self.executions, self.sessions)
        self.exports = Exports(database, catalog)
