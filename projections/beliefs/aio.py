"""`Beliefs` for asyncio. The store's work runs in a thread, and so does an extractor that is not async."""

import asyncio
from inspect import isawaitable, iscoroutinefunction

from eventstore.errors import InvalidInputError
from eventstore.format.events import Causes
from eventstore.log.aio import awaited, in_thread
from eventstore.projections.beliefs.beliefs import Beliefs
from eventstore.projections.beliefs.facts import AsyncExtractor, check_extractor
from eventstore.projections.beliefs.learner import Learner, Learning
from eventstore.projections.beliefs.portions import DEFAULT_PORTION_SIZE
from eventstore.projections.memory.aio import AsyncMemory
from eventstore.util.reporting import Progress


class AsyncBeliefs:
    """`Beliefs` for an `AsyncMemory`."""

    def __init__(self, memory: AsyncMemory) -> None:
        if not isinstance(memory, AsyncMemory):
            raise InvalidInputError(f"Expected an AsyncMemory, not {type(memory).__name__}.")
        self._memory = memory.sync

    async def learn(
        self,
        extractor: AsyncExtractor,
        *,
        conversation: str | None = None,
        below: bool = False,
        limit: int | None = None,
        portion_size: int = DEFAULT_PORTION_SIZE,
        progress: Progress | None = None,
        reason: str | None = None,
        causes: Causes = (),
        idempotency_key: str | None = None,
    ) -> Learning:
        """Like `Beliefs.learn`. The extractor may be async; if it is not, it runs in a thread, as `progress` does."""
        check_extractor(extractor)
        learner = Learner(
            self._memory, conversation, below, limit, portion_size, progress, reason, causes, idempotency_key
        )
        with learner.noting_progress():
            while portion := await in_thread(learner.next_portion):
                given = portion.arguments()
                # The loop's own pool, since a slow model must not hold the threads that the store's calls need.
                is_async = iscoroutinefunction(extractor)
                result = extractor(*given) if is_async else await asyncio.to_thread(extractor, *given)
                await in_thread(learner.record, portion, await result if isawaitable(result) else result)
        return learner.result

    unlearned = awaited(Beliefs.unlearned)
    confirm = awaited(Beliefs.confirm)
    refute = awaited(Beliefs.refute)
    observe = awaited(Beliefs.observe)
    merge = awaited(Beliefs.merge)
    review = awaited(Beliefs.review)

    def _target(self) -> Beliefs:
        return Beliefs(self._memory)
