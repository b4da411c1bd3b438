"""verl's agent loop for one response. The prompt comes as ADE's tokens, so verl's own templating plays no part."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopOutput, DictConfigWrap

from ade.engine.common.thinking import THINK_CLOSE, ThinkingClock
from ade.engine.verl.plugin.responding import Thinking, respond


class TokenLoop(AgentLoopBase):  # type: ignore[misc]
    def __init__(
        self, trainer_config: DictConfigWrap, server_manager: Any, tokenizer: Any, thinking_budget: int | None, **_: Any
    ) -> None:
        """The base class would only add a builder of prompts, for every response."""
        self.rollout_config = trainer_config.config.actor_rollout_ref.rollout
        self.server_manager = server_manager
        self.tokenizer = tokenizer
        self._budget = thinking_budget

    async def run(self, sampling_params: dict[str, Any], **row: Any) -> AgentLoopOutput:
        asked = row["extra_info"]
        prompt, stop_ids = list(asked["prompt_tokens"]), list(asked["stop_ids"])
        extra_fields: dict[str, Any] = {}

        generate = partial(self._generate, sampling_params, row, extra_fields=extra_fields)
        limit = min(self.rollout_config.response_length, self.rollout_config.max_model_len - len(prompt))
        response = await respond(generate, limit, stop_ids, self._thinking(asked["opens_thinking"]))
        return AgentLoopOutput(
            prompt_ids=prompt,
            response_ids=response.tokens,
            response_mask=response.chosen,
            response_logprobs=response.logprobs,
            reward_score=0.0,  # Keeps verl's reward for single responses from running. The group's comes later.
            num_turns=2,
            metrics={},
            extra_fields=extra_fields,
        )

    async def _generate(
        self,
        sampling_params: dict[str, Any],
        row: dict[str, Any],
        so_far: list[int],
        room: int,
        extra_fields: dict[str, Any],
    ) -> tuple[Sequence[int], Sequence[float]]:
        """One id for all of a response's requests sends them to one server, which keeps their cache."""
        asked = row["extra_info"]
        output = await self.server_manager.generate(
            request_id=f"{row['uid']}_{row['session_id']}",
            prompt_ids=[*asked["prompt_tokens"], *so_far],
            sampling_params={**sampling_params, "max_tokens": room, "stop_token_ids": list(asked["stop_ids"])},
        )
        if not output.token_ids or output.stop_reason == "aborted":
            raise RuntimeError(f"The sampler gave up a response to {asked['problem_id']}.")
        extra_fields.update(output.extra_fields)
        return output.token_ids, output.log_probs

    def _thinking(self, is_open: bool) -> Thinking | None:
        if self._budget is None:
            return None
        closing = tuple(self.tokenizer.encode(THINK_CLOSE, add_special_tokens=False))
        clock = ThinkingClock(self._budget, closing, is_open)
        return Thinking(self._budget, clock, lambda token: self.tokenizer.decode([token]))
