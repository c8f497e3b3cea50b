"""A Harbor agent that works up to a point, and tries each way on from there in a fork."""

import asyncio

from e2b import AsyncSandbox, CommandExitException, SandboxQuery
from harbor.agents.base import BaseAgent
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext

# A model would write these three.
SO_FAR = "echo '[ $(/app/median 10 2 3) = 3 ]' >/run/check"
CONTINUATIONS = [f"sed -i 's/sort/sort {flag}/' /app/median" for flag in ("-r", "-n", "-u")]
CHECK = "sh /run/check"


async def passes(fork: AsyncSandbox | Exception, continuation: str) -> bool:
    if isinstance(fork, Exception):
        raise fork
    try:
        await fork.commands.run(f"{continuation} && {CHECK}")
    except CommandExitException:
        return False
    finally:
        await fork.kill()
    return True


class ForkingAgent(BaseAgent):  # type: ignore[misc]
    @staticmethod
    def name() -> str:
        return "forking"

    def version(self) -> str:
        return "1"

    async def setup(self, environment: BaseEnvironment) -> None:
        pass

    async def run(
        self, instruction: str, environment: BaseEnvironment, context: AgentContext
    ) -> None:
        await environment.exec(SO_FAR)
        query = SandboxQuery(metadata={"session_id": environment.session_id})
        (trial,) = await AsyncSandbox.list(query).next_items()
        forks = await AsyncSandbox.fork(trial.sandbox_id, count=len(CONTINUATIONS))
        results = await asyncio.gather(*map(passes, forks, CONTINUATIONS))
        context.metadata = {"passed": results}
        # Harbor scores the trial's own sandbox, which no try has touched.
        await environment.exec(CONTINUATIONS[results.index(True)])
