"""Random use of the pool, on each real HIP: whatever succeeds alone succeeds under the defaults."""

import os
from random import Random

import pytest

from harness import rocm
from harness import shim as builds
from harness.allocators import Steps, successes
from harness.amd import MI100, RX6800
from harness.shim import said

# Set it to search further.
SEEDS = int(os.environ.get("GPUSHIM_TEST_SEEDS", "25"))
MEMORY = 4096


def random_steps(seed):
    """Each free is let finish, or HIP's choice of a block would depend on timing."""
    random, live, steps = Random(seed), {}, []
    for slot in range(60):
        stream, left = f"@{random.randrange(3)}", MEMORY - sum(live.values())
        match random.choices("amfwtr", weights=(6, 1, 6, 4, 1, 1 + 20 * (slot == 0)))[0]:
            case "a" | "m" as kind if left > 64:
                live[slot] = random.randint(1, random.choice((64, left // 2, left)))
                steps.append(f"{kind}{slot}:{live[slot]}{stream}")
            case "f" if live:
                freed = random.choice(list(live))
                del live[freed]
                steps += [f"f{freed}{stream}", f"q{stream}", *["d"] * random.randrange(2)]
            case "w":
                steps.append(random.choice((f"w{stream}", "d")))
            case "t":
                steps.append(f"t{random.choice((0, 1000))}")
            case "r":
                steps.append(f"r{random.choice(('', '', 0, 1000))}")
    return steps


def is_success(result, steps):
    return result.status == 0 and successes(result) == len(steps)


@pytest.mark.parametrize(
    ("version", "gpu"),
    [*((version, MI100) for version in rocm.RELEASES), ("7.2.4", RX6800)],
    ids=lambda value: getattr(value, "arch", value),
)
def test_what_succeeds_alone_succeeds_under_the_defaults(tmp_path, version, gpu):
    take, shim = Steps(tmp_path, version, gpu), builds.build("shipped")
    # Before 7.2, gpushim acts only after a failure.
    seeds = range(SEEDS if version == "7.2.4" else SEEDS // 5)
    compared = 0
    for seed in seeds:
        steps = random_steps(seed)
        steps = steps[: successes(take(" ".join(steps)))]
        result = take(" ".join(steps), shim.on())
        # In a few runs of a hundred, a race leaves HIP short of memory, with or without us.
        for _ in range(2):
            if result.status == 0 and successes(result) < len(steps):
                result = take(" ".join(steps), shim.on())
        is_waste = gpu == RX6800 and any("has wasted" in line for line in said(result))
        if not is_success(result, steps) and not (is_waste and result.status == 0):
            # Alone, HIP may get through the steps only by luck, or abort as it exits.
            again = (take(" ".join(steps)) for _ in range(10))
            assert not all(is_success(alone, steps) for alone in again), (seed, result)
        else:
            compared += successes(result)
    assert compared >= 10 * len(seeds)
