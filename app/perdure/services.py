"""Everything that the API and the worker share in one process."""

from perdure.config.settings import Settings
from perdure.db.database import Database
from perdure.engine.bus.bus import Bus
from perdure.features.a2a.service import A2aService
from perdure.features.access.vault import Vault
from perdure.features.actions.service import ActionService
from perdure.features.audit.service import AuditService
from perdure.features.catalog.service import Catalog
from perdure.features.conversations.service import ConversationService
from perdure.features.definitions.service import DefinitionService
from perdure.features.deletion.service import DeletionService
from perdure.features.deletion.users import UserDeletionService
from perdure.features.executions.launch import Launcher
from perdure.features.executions.planning import Planner
from perdure.features.executions.service import ExecutionService
from perdure.features.exports.service import ExportService
from perdure.features.forks.bulk import BulkRetryService
from perdure.features.forks.service import ForkService
from perdure.features.history.outlines import OutlineService
from perdure.features.history.service import HistoryService
from perdure.features.inbox.context import ContextReader
from perdure.features.inbox.edits import EditJudge
from perdure.features.inbox.service import InboxService
from perdure.features.mcp_servers.service import McpServerService
from perdure.features.mcp_servers.sign_in import SignInService
from perdure.features.requests.service import RequestService
from perdure.features.retries.service import RetryService
from perdure.features.schedules.service import ScheduleService
from perdure.features.sessions.service import SessionService
from perdure.features.signals.service import SignalService
from perdure.features.skills.service import SkillService
from perdure.features.snapshots.service import SnapshotService
from perdure.features.tasks.service import TaskService
from perdure.features.tenants.service import TenantService
from perdure.features.users.secrets import SecretService
from perdure.features.users.service import UserService
from perdure.features.webhooks.service import WebhookService
from perdure.features.workflows.service import WorkflowService
from perdure.features.workspaces.service.workspaces import WorkspaceService
from perdure.observability.metrics import Metrics
from perdure.runtime.context import Interceptor


class Services:
    """The services of one process, wired together."""

    def __init__(self, settings: Settings, catalog: Catalog, database: Database, bus: Bus) -> None:
        self.settings = settings
        self.catalog = catalog
        self.database = database
        self.bus = bus
        self.interceptor = Interceptor()
        self.audit = AuditService(database)
        self.metrics = Metrics(database)
        self.agents = DefinitionService(
            database, "agent", lambda tenant: catalog.get_tenant_config(tenant).agents
        )
        self.flows = DefinitionService(
            database, "flow", lambda tenant: catalog.get_tenant_config(tenant).flows
        )
        vault = Vault(settings.secret_key)
        self.vault = vault
        self.secrets = SecretService(database, vault)
        self.users = UserService(database, catalog.counters)
        self.mcp_servers = McpServerService(database, catalog, vault, settings.public_url)
        self.actions = ActionService(database, catalog, vault, self.mcp_servers)
        self.tenants = TenantService(database, catalog.counters)
        urls = {agent.webhook.url for agent in catalog.config.agents.values() if agent.webhook}
        self.webhooks = WebhookService(database, vault, catalog.egress, urls)
        self.skills = SkillService(database, catalog)
        self.planner = Planner(self.actions, self.agents, self.flows, self.skills, self.webhooks)
        self.launcher = Launcher(database, bus, self.tenants, self.users, self.secrets)
        self.executions = ExecutionService(database, bus, self.planner, self.launcher)
        self.retries = RetryService(database)
        self.conversations = ConversationService(database, self.executions, self.retries)
        self.signals = SignalService(database, bus)
        self.snapshots = SnapshotService(database, self.launcher, self.actions, self.skills)
        self.history = HistoryService(database)
        self.requests = RequestService(database)
        self.outlines = OutlineService(database)
        edits = EditJudge(database, self.actions, self.secrets)
        self.inbox = InboxService(database, bus, self.secrets, edits)
        self.sign_ins = SignInService(database, self.mcp_servers, self.inbox)
        self.inbox_contexts = ContextReader(database)
        self.workspaces = WorkspaceService(database, catalog, settings.max_file_bytes)
        self.a2a = A2aService(database, self.webhooks, self.workspaces)
        self.tasks = TaskService(database, bus, self.workspaces)
        self.sessions = SessionService(database, self.workspaces)
        self.forks = ForkService(
            database, self.launcher, self.planner, self.workspaces, self.secrets
        )
        self.bulk_retries = BulkRetryService(database, self.forks)
        self.schedules = ScheduleService(database, self.executions)
        self.deletion = DeletionService(database, self.executions, self.sessions)
        self.user_deletion = UserDeletionService(database, self.deletion)
        self.workflows = WorkflowService(database, bus, catalog)
        self.exports = ExportService(database, catalog)
