"""mcp_calls.py NAMESPACE IMAGE SANDBOX GROUP BRANCH: every tool, through MCP's own client."""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters

namespace, image, sandbox, group, branch = sys.argv[1:]


async def main():
    server = StdioServerParameters(
        command="kubectl", args=["ramet", "mcp", "-n", namespace], env=dict(os.environ)
    )
    async with Client(server) as client:

        async def use(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            text = result.content[0].text
            assert result.is_error or json.loads(text) == result.structured_content
            return text if result.is_error else result.structured_content

        async def run(command, where=sandbox, **more):
            return await use("run", sandbox=where, command=command, **more)

        assert len((await client.list_tools()).tools) == 11
        assert await use("create", name=sandbox, image=image) == {"sandbox": sandbox}
        path = "/new folder/é"
        assert await use("write_file", sandbox=sandbox, path=path, content="one\n") == {"bytes": 4}
        assert await run(f"cat '{path}'; echo oops >&2; exit 3") == {
            "exitCode": 3,
            "stdout": "one\n",
            "stderr": "oops\n",
        }
        assert await use("branch", sandbox=sandbox, name=branch) == {"branch": branch}

        await use("write_file", sandbox=sandbox, path=path, contentBase64="/wA=")
        forks = (await use("fork", sandbox=sandbox, name=group, count=2))["sandboxes"]
        await use("rollback", sandbox=sandbox, branch=branch)
        assert await use("read_file", sandbox=sandbox, path=path) == {"content": "one\n"}
        assert await use("read_file", sandbox=forks[1], path=path) == {"contentBase64": "/wA="}

        await run("seq 30000 >/long; echo short >/short", forks[0])
        diff = await use("diff", sandbox=forks[0])
        assert diff["changes"] == ["A\t/long", "A\t/short"] and "cut short" in diff["note"]
        assert len(diff["patch"]) < 9000 and diff["patch"].endswith("+short\n")
        merged = await use("merge", sources=forks[:1], into=sandbox, paths=["/short"])
        assert merged["merged"] and merged["changes"] == ["A\t/short"]
        assert await use("read_file", sandbox=sandbox, path="/short") == {"content": "short\n"}
        await use("delete", branch=merged["undoBranch"])
        assert "array argument sources" in await use("merge", sources=forks[0], into=sandbox)

        # The first ends only if the second can run meanwhile.
        waited, _ = await asyncio.gather(
            run("until [ -e /go ]; do sleep 0.1; done"), run("touch /go")
        )
        assert waited["exitCode"] == 0
        assert (await run("sleep 99", timeout_seconds=1))["exitCode"] == 124
        long = await run("seq 30000")
        assert (
            long["truncated"]
            and long["stdout"].endswith("\n30000\n")
            and len(long["stdout"]) == 32768
        )

        assert "No such file" in await use("read_file", sandbox=sandbox, path="/absent")
        assert "no sandbox" in await use("fork", sandbox="absent")
        assert "not a name" in await use("fork", sandbox="--kubeconfig=/x")
        assert "argument command" in await use("run", sandbox=sandbox)
        assert "empty" in await use("delete", sandbox="")

        listed = await use("list")
        assert {sandbox, group, *forks} <= {each["name"] for each in listed["sandboxes"]}
        assert branch in [each["name"] for each in listed["branches"]]
        assert await use("delete", sandbox=group) == {"sandbox": group}
        assert await use("delete", branch=branch) == {"branch": branch}
        while group in json.dumps(await use("list")):
            await asyncio.sleep(0.3)
    print("passed")


asyncio.run(main())
