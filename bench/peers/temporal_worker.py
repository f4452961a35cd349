"""Temporal's worker: a workflow of one activity, which runs a command."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from bench.peers import run_command

QUEUE = "bench"
# The SDK's default for activities at one time.
THREAD_COUNT = 100


@activity.defn
def run_command_activity(text: str) -> str:
    return run_command(text)


@workflow.defn
class RunCommand:
    @workflow.run
    async def run(self, text: str) -> str:
        timeout = timedelta(minutes=10)
        return await workflow.execute_activity(
            run_command_activity, text, start_to_close_timeout=timeout
        )


async def main(address: str) -> None:
    worker = Worker(
        await Client.connect(address),
        task_queue=QUEUE,
        workflows=[RunCommand],
        activities=[run_command_activity],
        activity_executor=ThreadPoolExecutor(THREAD_COUNT),
        # The sandbox imports this module again for each workflow. Disabling it favours Temporal.
        workflow_runner=UnsandboxedWorkflowRunner(),
    )
    print("ready", flush=True)
    await worker.run()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
