"""The scenarios of `features.py`, at a scale of 1 or 10. Whatever they leave out is a default."""

from pathlib import Path

from fedray.config import catalog

LENET = str(Path(__file__).with_name("lenet_plugin.py"))
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DIRICHLET = {"kind": "dirichlet", "alpha": 0.5}


def limits(train, test, scale):
    return {"max_train_rows": train * scale, "max_test_rows": test * scale}


def models(scale):
    """The larger scale has ten times the rows, to train on and to evaluate, or nine times the
    pixels.
    """
    mnist = {"data": {"kind": "mnist"} | limits(6000, 1000, scale)}
    mnist |= {"clients": {"count": 100, "partition": DIRICHLET}, "protocol": {"per_round": 10}}
    scans = {"data": {"kind": "acdc", "size": 32 if scale == 1 else 96, "test_fraction": 0.05}}
    scans |= {"protocol": {"per_round": 4}, "train": {"batch_size": 8}}
    chat = {"kind": "authored_text", "path": "${FEDRAY_DATA}/ubuntu-irc/messages.jsonl.gz"}
    paper = {"clients": {"count": 8000}, "protocol": {"per_round": 10}}
    paper |= {"train": {"lr": 2, "epochs": 2, "batch_size": 20}}
    return {
        "mlp": mnist | {"model": "mlp", "rounds": 200 // scale},
        "cnn": mnist | {"model": "cnn", "rounds": 60 if scale == 1 else 8},
        "lenet": mnist | {"plugins": [LENET], "model": "lenet", "rounds": 60 if scale == 1 else 8},
        "resnet18": {
            "data": {"kind": "cifar10"} | limits(32, 10, scale),
            "model": "resnet18",
            "clients": {"count": 2},
        },
        "unet": scans | {"model": "unet"},
        "dps": scans | {"model": {"kind": "dps", "segmenter": "features"}},
        "lstm": paper
        | {"data": chat | {"max_test_rows": 200 * scale}, "model": "lstm"}
        | {"rounds": 5, "evaluate": {"every": 5}}
        | {"defense": ["multi_krum", "clip", {"kind": "noise", "sigma": 0.01}]},
        "char_lstm": {"data": sentences(64, 32, scale), "model": "char_lstm"}
        | {"clients": {"count": 2}},
        "hf": encoder(scale) | {"train": {"optimizer": "adamw", "lr": 1e-4}},
    }


def sentences(train, test, scale):
    files = {"path": "train.csv", "test_path": "test.csv"}
    files = {key: f"${{FEDRAY_DATA}}/banking77/{name}" for key, name in files.items()}
    return {"kind": "text", "label": "category"} | files | limits(train, test, scale)


def encoder(scale):
    model = {"kind": "hf", "name": ENCODER}
    return {"data": sentences(128, 77, scale), "model": model, "clients": {"count": 4}}


def exchanges(scale):
    """`deltas` is that of every model."""
    adult = {"data": {"kind": "adult"} | limits(2900, 1600, scale), "clients": {"count": 10}}
    return {
        "logits": adult | {"exchange": "logits", "rounds": 20 if scale == 1 else 4},
        "lora": encoder(scale) | {"exchange": "lora"},
        "offsite": encoder(scale) | {"exchange": {"kind": "offsite", "adapter_blocks": 1}},
    }


def for_methods(scale):
    """The larger scale has ten times the updates a round."""
    return {
        "rounds": 12 if scale == 1 else 3,
        "data": {"kind": "mnist", "trusted_fraction": 0.01} | limits(1280, 100, scale),
        "model": {"kind": "mlp", "hidden": [64]},
        "clients": {"count": 20 * scale},
        "protocol": {"per_round": 20 * scale},
    }


def defenses(scale):
    base = for_methods(scale)
    logits = {"exchange": "logits", "data": base["data"] | {"public_fraction": 0.005}}
    scenarios = {item.name: base for item in catalog.items("defenses")}
    scenarios |= dict.fromkeys(("cronus", "softmax"), base | logits)
    scans, narrow = models(scale)["unet"], {"channels": [8, 16]}
    scenarios["fedrbn"] = scans | {"model": {"kind": "unet", "norm": "dual"} | narrow}
    scenarios["k_fedshield"] = scans | {"model": {"kind": "dps", "segmenter": "features"} | narrow}
    return {kind: scenario | {"defense": [kind]} for kind, scenario in scenarios.items()}


def attacks(scale):
    base = for_methods(scale)
    logits = {"exchange": "logits", "data": base["data"] | {"public_fraction": 0.005}}
    needs = {
        "sma": logits,
        "gma": logits,
        "tailored_logits": logits,
        "iba": {"backdoor": "learned"},
    }
    needs |= {kind: {"backdoor": "patch"} for kind in ("backdoor", "dba", "constrain_and_scale")}
    needs |= {"layer_critical": {"backdoor": "patch"}, "tailored": {"defense": ["median"]}}
    needs |= {"a3fl": {"backdoor": "learned_patch", "rounds": 1}}
    group = {"clients": {"fraction": 0.2}, "knows_defense": True}
    return {
        kind: base | needs.get(kind, {}) | {"attackers": [group | {"schedule": [{"attack": kind}]}]}
        for kind in (item.name for item in catalog.items("attacks"))
    }


def study(scale):
    """The larger scale has ten times the cells, or the trials."""
    return {"rounds": 20, "data": "digits", "sweep": {"seed": list(range(2 * scale))}}


def search(scale):
    digits = {"kind": "digits", "validation_fraction": 0.2}
    attackers = [{"clients": {"fraction": 0.2}, "schedule": [{"attack": "sign_flip"}]}]
    found = {"rounds": 10, "data": digits, "defense": ["median"], "attackers": attackers}
    return found | {"search": {"mode": "attack", "metric": "accuracy", "trials": 4 * scale}}
