"""Which provider and account the person chose, by each agent's own switches.

choice   what the agent would use outside, given its variables, settings and arguments
lost     a provider or account that the person has, and that cannot be brokered
stop     a lost choice: the agent is not started, since it would fail or turn to another
"""

from importlib import import_module

from containment.host.agents.choices.base import ChoiceInputs, ProviderChoice

_CHOICES = {"claude": "Claude", "codex": "Codex", "gemini": "Gemini", "opencode": "Opencode"}


def choice_of(agent: str, inputs: ChoiceInputs) -> ProviderChoice:
    if agent not in _CHOICES:
        return ProviderChoice(inputs)
    kind: type[ProviderChoice] = getattr(import_module(f"{__name__}.{agent}"), _CHOICES[agent])
    return kind(inputs)
