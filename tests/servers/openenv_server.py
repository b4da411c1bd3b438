"""`openenv_server.py office|counter SESSIONS PORT OFFICE_FILE` serves an environment with the real OpenEnv."""

import runpy
import sys
import threading

import uvicorn
from fastmcp import FastMCP
from openenv.core.env_server import Action, Environment, MCPEnvironment, Observation, State, create_fastapi_app
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation

kind, sessions, port, office_file = sys.argv[1:]
Office = runpy.run_path(office_file)["Office"]
FOUR_RESETS = threading.Barrier(4, timeout=10)


class Said(Observation):
    text: str


class ServedOffice(MCPEnvironment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = State()

    def __init__(self):
        self.world, tools = Office(), FastMCP("office")
        for name in ("boss", "mentor", "rumour", "submit"):
            tools.tool(getattr(self.world, name))
        super().__init__(tools)

    def reset(self, seed=None, **row):
        self.paid = 0.0
        return Said(text=self.world.reset(**{"office": 0, "start": "Ada", "steps": ["boss"]} | row))

    async def step_async(self, action, **more):
        seen = await super().step_async(action, **more)
        seen.reward, self.paid = self.world.get_reward() - self.paid, self.world.get_reward()
        return seen

    def _step_impl(self, action, **more):
        raise NotImplementedError


class Add(Action):
    """Add to the count."""

    amount: int


class Counter(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = State()

    def reset(self, seed=0, together=False, **more):
        if together:
            FOUR_RESETS.wait()
        self.left = seed
        return Said(text=f"Count to {seed}.", metadata={"secret": seed})

    def step(self, action, **more):
        self.left -= action.amount
        return Said(text=f"{self.left} to go.", done=self.left <= 0, reward=float(self.left == 0))


served = (ServedOffice, CallToolAction, CallToolObservation) if kind == "office" else (Counter, Add, Said)
uvicorn.run(create_fastapi_app(*served, int(sessions)), host="127.0.0.1", port=int(port), log_level="critical")
