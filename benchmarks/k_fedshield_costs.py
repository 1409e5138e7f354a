"""The k-FedShield paper's Table 2, from stored studies: FLOPs, weights, convergence and time.

python benchmarks/k_fedshield_costs.py runs/k-fedshield-laptop runs/k-fedshield-ablation
"""

import sys

import pandas as pd
from torch.utils.flop_counter import FlopCounterMode

import fedray
from fedray import launch
from fedray.config.reading import read_document
from fedray.core.layout import local_tensors
from fedray.core.self_trained import SelfTrained
from fedray.engine.prepare import TaskCache

TARGET = 0.65
"""The Dice at which a run counts as converged: about nine tenths of clean FedAvg's last."""
DEFENDING = {"purify": True, "train_against": {"epsilon": 8 / 255, "steps": 7}}


def gigaflops(model, task, feedback):
    """Of convolutions and matrix products, in one training step for each slice."""
    inputs, labels = task.trial_batch()
    with FlopCounterMode(display=False) as counter:
        if isinstance(model, SelfTrained):
            model.heed(feedback)
            loss, _ = model.objective(inputs, labels, task.loss)
        else:
            loss = task.loss(model(inputs), labels).mean()
        loss.backward()
    return counter.get_total_flops() / len(inputs) / 1e9


def of_model(run, load):
    setup = launch.set_up(*read_document(run.path / "scenario.yaml"), load)
    model = setup.scenario.model.outline(setup.task).train()
    local = sum(tensor.numel() for tensor in local_tensors(model) if tensor.requires_grad)
    return {
        "GFLOPs": gigaflops(model, setup.task, {}),
        "GFLOPs, defending": gigaflops(model, setup.task, DEFENDING),
        "shared weights": sum(tensor.numel() for tensor in model.parameters()) - local,
        "local weights": local,
    }


def of_runs(runs):
    reached = [run.time_to(TARGET, "dice") for run in runs]
    seconds = [run.summary["updates"] / run.summary["updates_per_second"] for run in runs]
    rounds = " / ".join(f"{one['round']:.0f}" if one else "never" for one in reached)
    return {"converged in round": rounds, "seconds": pd.Series(seconds).median()}


def main():
    by_setting, load = {}, TaskCache()
    for study in map(fedray.load, sys.argv[1:]):
        for cell, run in zip(study.cells, study.runs, strict=True):
            by_setting.setdefault(cell["labels"]["setting"], []).append(run)
    rows = {name: of_model(runs[0], load) | of_runs(runs) for name, runs in by_setting.items()}
    print(pd.DataFrame.from_dict(rows, orient="index").round(3).to_string())


if __name__ == "__main__":
    main()
