"""What a worker gives back for one item: a result or a refusal, and never an exception."""

from collections.abc import Callable
from typing import Any

from tempopt_ros.errors import Code, PlanningError

Work = Callable[[Any], Any]


def outcome(work: Work, item: Any) -> Any:
    try:
        return work(item)
    except PlanningError as refusal:
        return PlanningError(refusal.code, refusal.message, refusal.involved)  # with no traceback to keep a scene alive
    except Exception as error:
        return lost(f"raised {error!r:.300}")


def lost(cause: str) -> PlanningError:
    return PlanningError(Code.INTERNAL_ERROR, f"its worker {cause}")
