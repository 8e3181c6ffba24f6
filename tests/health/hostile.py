"""Seeded logs that are hard on the rules: heavy noise, values at the thresholds, holes, NaNs and resumes."""

import numpy as np

STYLES = ("ours", "ours", "no counts", "Transformers", "epochs only", "two losses", "no loss")


def curve(random, size):
    """Stretches of different kinds, one after the other."""
    parts, level = [], float(random.choice([0.0, 1e-4, 1, 1, 8, 8, -3, 1e6]))
    while sum(map(len, parts)) < size:
        length = int(random.choice([3, 12, 25, 80, 300, 700]))
        noise = random.choice([0, 0.02, 0.1, 0.35, 1.2])
        values = level * np.geomspace(1, random.choice([0.2, 0.7, 1, 1, 1.3, 15]), length)
        level = values[-1] * random.choice([1, 1, 1, 1, 1.6, 3, 0.3, 300, 1 / 300])
        kind = random.choice(["log-normal"] * 5 + ["normal", "two kinds", "rounded", "NaN"])
        if kind == "normal":
            values = values + random.normal(0, noise, length)
        elif kind == "two kinds":
            values = values * random.choice([1, 5], length)
        else:
            values = values * random.lognormal(0, noise, length)
        values = {"rounded": values.round(1), "NaN": values * np.nan}.get(kind, values)
        for factor in (1.5, 2, 4, 40, np.nan, 1e305):
            with np.errstate(over="ignore", invalid="ignore"):
                values[random.random(length) < random.choice([0, 0, 0, 0.001, 0.01])] *= factor
        parts.append(values)
    return np.concatenate(parts)[:size]


def levels(random, size, choices, noise):
    """Noisy values whose level changes now and then."""
    lengths = random.choice([5, 11, 60, 250, 900], size)
    level = np.repeat(random.choice(choices, size)[: size // 5 + 1], lengths[: size // 5 + 1])[:size]
    return level * random.lognormal(0, noise, size)


def number(value):
    return float(value) if np.isfinite(value) else None


def hostile(seed):
    random = np.random.default_rng(seed)
    style, size = STYLES[seed % len(STYLES)], int(random.choice([60, 400, 1500, 2500]))
    period, per_epoch = int(random.choice([1, 5, 10])), int(random.choice([7, 40, 150, 10_000]))
    per_epoch = 1 if style == "epochs only" else per_epoch
    loss, other, peak = (
        curve(random, size),
        curve(random, size),
        random.lognormal(0.1, random.choice([0.02, 0.4]), size),
    )
    dt = levels(random, size, [0.1, 0.1, 0.1, 0.13, 0.16, 0.3, 0.0], random.choice([0, 0.05, 0.4]))
    share = levels(random, size, [0.02] * 4 + [0.3, 0.42], random.choice([0.1, 1.5]))
    memory = 2 + np.cumsum(levels(random, size, [0, 0, 0.003], 0.1))
    lag = levels(random, size, [0.01, 0.01, 0.5], 0.3)
    rate = np.minimum(np.arange(size) / random.choice([1, 30, 600]), 1 - np.arange(size) / (2 * size))
    reward = np.cumsum(random.normal(0.01, 0.2, size))
    has = {name: random.random() < 0.5 for name in ("lr", "blocks", "time", "step", "val", "epoch", "start")}
    has |= {
        name: random.random() < 0.2
        for name in ("reward", "holes", "ranks", "reduced", "DDP", "stalls", "often NaN", "resumes")
    }
    is_ours = style in ("ours", "no loss") or (style == "two losses" and seed % 2)

    def train_record(index):
        step = (index + 1) * period
        values = {
            "no loss": {"error": loss[index]},
            "two losses": {"g_loss": loss[index], "d_loss": other[index]},
            "ours": {"loss": loss[index], "loss_max": abs(loss[index].item()) * peak[index].item()},
            "Transformers": {"loss": np.nan_to_num(loss[index], posinf=0), "grad_norm": loss[index]},
        }.get(style, {"loss": loss[index]})
        if has["blocks"]:
            values |= {"grad_norm/a": abs(loss[index]), "grad_norm/b": abs(other[index])}
        values |= {"dt": dt[index], "dt_data": dt[index] * share[index], "ram_process": memory[index]}
        values |= {key: column[index] for key, column in (("lr", rate), ("reward", reward)) if has[key]}
        record = {"_type": "train_iter"} | {key: number(value) for key, value in values.items()}
        if is_ours:
            counts = {key: period for key, value in record.items() if value is None}
            if has["often NaN"] and random.random() < 0.95:
                counts["iou"] = int(random.integers(1, 4))
            for key in ("grad_norm", "loss", "error"):
                if random.random() < 0.005:
                    counts[key] = int(random.integers(1, 6))
            record |= {"_v": 1, "nonfinite": counts, "loss_max_step": step - period // 2}
            record |= {"nonfinite_step": step - period + 1} if counts else {}
        if has["reduced"]:
            record |= {
                "ranks": 4,
                "slowest_rank/data": 1,
                "slowest_lag/data": lag[index] * dt[index] * period,
            }
        elif has["DDP"]:
            record |= {"ranks": 1, "world_size": 4}
        record["iter"] = f"{(index % per_epoch + 1) * period}/{per_epoch * period}"
        for key in list(record)[1:] if has["holes"] and random.random() < 0.1 else ():
            if key != "_v" and random.random() < 0.2:
                record[key] = [None, "text", True, 3, [1]][random.integers(5)]
            elif random.random() < 0.2:
                del record[key]
        return record

    def place(index):
        where = {"epoch": f"{index // per_epoch + 1}/{-(size // -per_epoch)}"}
        where |= {"step": (index + 1) * period} if has["step"] or is_ours else {}
        return where | ({"timestamp": 1e9 + len(records) + random.random()} if has["time"] else {})

    def start(index):
        return [{"_type": "run_start", "_v": 1, "step": index * period, "max_steps": None}] * has["start"]

    records, index, counted = start(0), 0, {}
    while index < size:
        record = train_record(index) | place(index)
        for key, count in record["nonfinite"].items() if type(record.get("nonfinite")) is dict else ():
            counted[key] = counted.get(key, 0) + count
        if style != "epochs only":
            records += [record | {"rank": rank} for rank in (1, 0)] if has["ranks"] else [record]
        if (index + 1) % per_epoch == 0:
            if has["epoch"] or style == "epochs only":
                counted["loss"] = counted.get("loss", 0) + 4 * (random.random() < 0.05)
                end = {key: x for key, x in record.items() if key != "iter"} | {"_type": "train_epoch"}
                end |= {"nonfinite": {key: x for key, x in counted.items() if x}} if is_ours else {}
                end |= (
                    {"ranks": 4, "slowest_rank/data": 2, "slowest_lag/data": lag[index] * per_epoch}
                    if has["DDP"]
                    else {}
                )
                records.append(end)
            counted = {}
        if has["val"] and (index + 1) % min(per_epoch, 90) == 0:
            scores = {
                "loss": number(other[index]),
                "accuracy": reward[index],
                "is_best": bool(random.random() < 0.5),
            }
            records += [{"_type": "val_iter"} | place(index)] * int(random.choice([0, 0, 30]))
            records.append({"_type": "val_epoch"} | scores | place(index))
        if has["stalls"] and random.random() < 0.003:
            records.append(
                {"_type": "stall", "_v": 1, "rank": 1, "seconds": 700, "phase": "loading"} | place(index)
            )
        index += 1
        if has["resumes"] and random.random() < 0.003:
            index = max(index - int(random.choice([0, 1, 8, 200])), 0)
            records += start(index)
    if has["start"] and random.random() < 0.5:
        records.append({"_type": "run_end", "_v": 1, "step": size * period})
    return records
