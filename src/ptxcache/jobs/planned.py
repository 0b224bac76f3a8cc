"""What the jobs that run a compiler have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..cache.job import Context, Job
from ..store.entry import Entry
from .entries import warnings_in

if TYPE_CHECKING:
    from ..cache.job import OrderReader
    from ..store.disk import Store
    from ..store.orders import OrderItem
    from .plan import Plan


class ToolJob(Job):
    """A job that runs compilers or linkers. Its entry has a step for each run."""

    def understands(self, entry: Entry) -> bool:
        from .shapes import is_understood

        return is_understood(entry)

    def warnings(self, entry: Entry) -> list[str]:
        return [warning for step in entry.record["parts"] for warning in warnings_in(step)]

    def repeat(self, entry: Entry, context: Context) -> Entry:
        """Do the work again with the tools that made `entry`."""
        return self.run(context)

    def agrees_with_new_result(self, entry: Entry, context: Context) -> bool:
        from .verification import have_same_code

        return have_same_code(entry, self.repeat(entry, context), context)


class PlannedJob(ToolJob):
    """A job that can be written as a `Plan`, and so can be recorded, built ahead and sent to another machine."""

    can_be_repeated = True

    @abstractmethod
    def plan(self) -> Plan: ...

    @classmethod
    @abstractmethod
    def of_plan(cls, plan: Plan) -> PlannedJob: ...

    def record(self, entry: Entry, recording: str) -> None:
        from .recording import record

        record(recording, (self.plan(), entry))

    def order_item(self, made_by: Mapping[str, str]) -> OrderItem:
        from .orders import item_of

        return item_of(self.key, self.plan(), made_by)

    def order_reader(self, item: OrderItem, store: Store) -> OrderReader | None:
        from .orders import OrderItemReader

        return OrderItemReader(store, item, self.order_item({})) if "sources" in item else None
