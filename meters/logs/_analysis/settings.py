"""Runs' settings: which differ, which one a name stands for, and which say nothing of the experiment."""

import re
from collections.abc import Sequence
from typing import Any

Config = dict[str, Any]

# These match a key as `_words` writes it: `trainer/dataSeed` is `trainer_data_seed`.
_SEED = re.compile(
    r"(^|_)((?<!num_)(?<!\bn_)seeds?|(rand(om)?|manual)seed|seed_(everything|value|id|idx|index|offset|\d+)"
    r"|(random|rng)_state|p?rng(_key)?)$"
)
# Where and when a run ran. Runs may share these by chance.
_CIRCUMSTANCE = re.compile(
    r"(^|_)(host(_?name)?|node_(name|list)|master_addr|port|dist_url|pid|(local|global|node)_rank|gpu_ids?"
    r"|(job|slurm)_?id|timestamp|(start|launch)_time|(created|started)_at)$"
)
# What a run is called, and where it writes. `model_name` and `data_dir` are not among them.
_LABEL = re.compile(
    r"(^|_)(out(put)?s?|logs?|logging|save|work|results?|runs?|exp(eriment)?|job|trial|ckpt|checkpoints?|tb"
    r"|tensorboard|wandb|mlflow|logger|root|hub_model)_?(dir(path)?|path|folder|file|name|id|idx|index|url)$"
    r"|^(name|id|uuid|uid|run|trial|exp|experiment|out|output|dir|tag|version|date|time|comment|notes?)$"
)
_GENERATED = re.compile(
    r"\d{4}-?\d\d-?\d\d[-_T /]\d\d[-:_]?\d\d|[0-9a-f]{8}-[0-9a-f]{4}-"
)  # A time or a UUID.


def identity(value: Any) -> str:
    """Equal for equal settings. 1 and 1.0 are the same setting; `True` and "1" are others."""
    return repr(_comparable(value))


def differing_keys(configs: Sequence[Config]) -> list[str]:
    keys = dict.fromkeys(key for config in configs for key in config)
    return [key for key in keys if len({identity(each.get(key)) for each in configs}) > 1]


def full_keys(configs: Sequence[Config], names: Sequence[str]) -> dict[str, str]:
    """The full config key for each name. `lr` stands for `optim/lr`, unless that is ambiguous."""
    known, varied = dict.fromkeys(key for config in configs for key in config), differing_keys(configs)
    keys = {}
    for name in names:
        bare = name if name in known else name.removeprefix("config/")
        matching = (
            [bare]
            if bare in known
            else [key for key in known if key.endswith(f"/{bare}") or key == bare.replace(".", "/")]
        )
        matching = [key for key in matching if key in varied] or matching
        if len(matching) != 1:
            found = f"could be {' or '.join(matching)}" if matching else "is not a setting of these runs"
            others = f"those that differ are {', '.join(varied[:30]) or 'none'}"
            advice = (
                others
                if configs
                else "they have no config; in Python, you can group them by a function of the name"
            )
            raise ValueError(f"group: {name!r} {found}; {advice}")
        keys[name] = matching[0]
    return keys


def swept_keys(configs: Sequence[Config]) -> list[str]:
    """The settings that differ, without the seeds and what only tells one run from another.

    Being unique to each run isn't enough to drop a key, since a random search's learning rate is too. A key
    that is kept in doubt splits a group, but one that is dropped in error averages different experiments.
    """
    keys = [key for key in differing_keys(configs) if not _CIRCUMSTANCE.search(_words(key))]
    seeds = [key for key in keys if _is_seed(key, configs)]
    keys = [key for key in keys if key not in seeds]
    unlabelled = [key for key in keys if not _LABEL.search(_words(key))]
    unique = [key for key in keys if _is_unique(key, configs, seeds + unlabelled)]
    in_grid = _repeats_seeds(configs, [key for key in keys if key not in unique], seeds)

    def is_label(key: str) -> bool:
        if key not in unlabelled:
            return True
        if not all(isinstance(config.get(key), str) for config in configs):
            return False
        return in_grid or all(_is_made_up(config[key], [config.get(s) for s in seeds]) for config in configs)

    return [key for key in keys if key not in unique or not is_label(key)]


def identities(config: Config, keys: Sequence[str]) -> tuple[str, ...]:
    return tuple(identity(config.get(key)) for key in keys)


def _is_seed(key: str, configs: Sequence[Config]) -> bool:
    is_switch = any(isinstance(config.get(key), bool) for config in configs)  # Such as `fix_seed`.
    return not is_switch and bool(_SEED.search(_words(key)) or re.search(r"(?i)(^|/)seeds?/", key))


def _is_unique(key: str, configs: Sequence[Config], others: Sequence[str]) -> bool:
    """Whether only a run that was started again, with the same other settings, repeats a value."""
    values = {identity(config.get(key)) for config in configs}
    starts = {identities(config, [key, *others]) for config in configs}
    # Without a seed among the settings, repeats look like restarts. Most values must then be new.
    has_seeds = any(_is_seed(other, configs) for other in others)
    return len(values) == len(starts) and (has_seeds or 2 * len(values) > len(configs))


def _repeats_seeds(configs: Sequence[Config], keys: Sequence[str], seeds: Sequence[str]) -> bool:
    """Whether several settings of `keys` were each run with the same several seeds."""
    seeds_of: dict[tuple[str, ...], set[tuple[str, ...]]] = {}
    for config in configs:
        seeds_of.setdefault(identities(config, keys), set()).add(identities(config, seeds))
    several = [frozenset(each) for each in seeds_of.values() if len(each) > 1]
    return len(set(several)) < len(several)


def _is_made_up(text: str, seeds: Sequence[Any]) -> bool:
    """Whether the text was made for its run: from the clock, at random, or from its seed, as in `seed3`."""
    spelled = (rf"(?i)(seed|(?<![a-z])s)[-_=]?0*{seed}(?!\d)" for seed in seeds if type(seed) is int)
    return bool(_GENERATED.search(text)) or any(re.search(each, text) for each in spelled)


def _words(key: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", key).lower().strip("_")


def _comparable(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_comparable, value))
    if isinstance(value, dict):
        return {key: _comparable(value[key]) for key in sorted(value, key=str)}
    return int(value) if type(value) is float and value.is_integer() else value
