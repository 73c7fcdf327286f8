"""The requests that the API makes of the predictor, which does all that needs a runtime."""

import asyncio
import logging
from collections.abc import Callable

from rowwise.settings.faults import Fault
from rowwise_tasks.config import Config
from rowwise_tasks.errors import Conflict, Invalid, NotFound, Refusal, Unavailable
from rowwise_tasks.serving.channel import Channel, Connect, Process, Reply
from rowwise_tasks.serving.frames import Json, Lists, is_small
from rowwise_tasks.serving.sources import Source, Sources, Wanted

_REMEMBERED = 256

log = logging.getLogger(__name__)


class PredictorClient:
    """Finds the models that requests name, and has the predictor use them.

    Each `Reply` has the `job_id` of the model that made it.
    """

    def __init__(self, config: Config, sources: Sources, connect: Connect = Process) -> None:
        self.sources, self._channel = sources, Channel(config, connect)
        self._timeout = config.predict_timeout
        self._latest: dict[Wanted, Source] = {}

    async def predict(self, wanted: Wanted, lists: Lists) -> Reply:
        """Score the `rows` of `lists`."""
        if is_small(lists["rows"]) and (likely := self._latest.get(wanted)):
            # The rows are scored while the database confirms that this is still the model.
            scoring = self._channel.ask({"predict": True, "source": likely.text}, lists)
            try:
                if await self._find([wanted]) == [likely]:
                    answer, parts = await asyncio.wrap_future(scoring)
                    if "unknown_ids" in answer:
                        return answer | {"job_id": likely.job_id}, parts
            finally:
                scoring.cancel()
        return await self._use([wanted], lambda _: {"predict": True}, lists)

    async def recommend(self, wanted: Wanted, options: Json, lists: Lists) -> Reply:
        """List items for the `rows` of `lists`. `options` are the other fields of the request."""
        if (rerank := options["rerank"]) is None:
            return await self._use([wanted], lambda _: {"recommend": options}, lists)
        name = rerank["model"]
        second = Wanted("job" if name.startswith("job_") else "name", name)
        return await self._use(
            [wanted, second],
            lambda found: {"recommend": options | {"rerank": rerank | {"source": found[1].text}}},
            lists,
        )

    async def similar(self, wanted: Wanted, options: Json, lists: Lists) -> Reply:
        """List the nearest items for the `ids` of `lists`."""
        return await self._use([wanted], lambda _: {"similar": options}, lists)

    async def load(self, wanted: Wanted, has_deadline: bool = True) -> None:
        """Load a model ahead of its first request, or raise `Conflict` if it cannot be read."""
        await self._use([wanted], lambda _: {}, {}, has_deadline)

    async def load_named(self) -> None:
        """Load the models that have names, one after another, and log any that cannot be read."""
        for name in await asyncio.to_thread(self.sources.names):
            try:
                await self.load(Wanted("name", name), has_deadline=False)
            except Refusal as refusal:
                log.warning("The model %r is not loaded. %s", name, refusal)

    async def configuration_text(self, fields: Json) -> str:
        """Return a `TPUEmbeddingConfiguration` with these fields, in protobuf's text format."""
        return (await self._ask({"configuration": fields}, {}))[0]["text"]

    def close(self) -> None:
        """End the predictor, if it is running."""
        self._channel.close()

    async def _use(
        self,
        wanted: list[Wanted],
        ask: Callable[[list[Source]], Json],
        lists: Lists,
        has_deadline: bool = True,
    ) -> Reply:
        """Send a request about a model and any reranker, and again if one has been replaced."""
        found = await self._find(wanted)
        while True:
            answer, parts = await self._ask(
                ask(found) | {"source": found[0].text}, lists, has_deadline
            )
            if "faults" in answer:
                raise Invalid([Fault(tuple(path), detail) for path, detail in answer["faults"]])
            if "unreadable" not in answer:
                jobs = zip(("job_id", "rerank_job_id"), (x.job_id for x in found), strict=False)
                return answer | dict(jobs), parts
            # Meanwhile a running job may have dropped that checkpoint, or a name have moved on.
            asked, found = found, await self._find(wanted)
            if found == asked:
                raise Conflict(f"The best checkpoint cannot be read. {answer['unreadable']}")

    async def _find(self, wanted: list[Wanted]) -> list[Source]:
        found: list[Source] = []
        try:
            async with asyncio.timeout(self._timeout):
                for each in wanted:
                    found.append(await self.sources.find(each))
        except TimeoutError:
            raise Unavailable("The database does not answer. Try again shortly.") from None
        except NotFound as error:
            self._latest.pop(wanted[0], None)
            if found:
                raise Invalid([Fault(("rerank", "model"), str(error))]) from None
            raise
        if len(self._latest) > _REMEMBERED:
            self._latest.clear()
        self._latest[wanted[0]] = found[0]
        return found

    async def _ask(self, ask: Json, lists: Lists, has_deadline: bool = True) -> Reply:
        answer, parts = await asyncio.wrap_future(self._channel.ask(ask, lists, has_deadline))
        if "failed" in answer:
            raise RuntimeError(f"The predictor raised {answer['failed']}, and logged it.")
        return answer, parts
