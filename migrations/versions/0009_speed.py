"""Cheaper commits and dequeues."""

from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    # Until the table is next analysed, a dequeue may walk these past every timer that is not due.
    # What is due is little, since backlogs are held outside the queue, so it is sorted instead.
    op.execute("DROP INDEX pgqueuer_ep_prio_id_idx, pgqueuer_priority_id_id1_idx")
    # Workers need hear only of a job that is free to take.
    op.execute("DROP TRIGGER tg_pgqueuer_changed ON pgqueuer")
    op.execute(
        """CREATE TRIGGER tg_pgqueuer_changed AFTER INSERT ON pgqueuer
           FOR EACH ROW WHEN (NEW.status = 'queued') EXECUTE FUNCTION fn_pgqueuer_changed()"""
    )
    # For statistics that Perdure never asks for.
    op.execute("DROP INDEX pgqueuer_log_not_aggregated, pgqueuer_log_status")
    # Room for a row's next version beside it, so that a commit touches no index.
    op.execute("ALTER TABLE executions SET (fillfactor = 80)")
    op.execute(
        """DO $$ BEGIN
               ALTER TABLE events ALTER batch SET COMPRESSION lz4;
               ALTER TABLE steps ALTER value SET COMPRESSION lz4;
               ALTER TABLE snapshots ALTER snapshot SET COMPRESSION lz4;
               ALTER TABLE executions ALTER plan SET COMPRESSION lz4,
                   ALTER outcome SET COMPRESSION lz4;
           EXCEPTION WHEN feature_not_supported THEN NULL; END $$"""
    )
