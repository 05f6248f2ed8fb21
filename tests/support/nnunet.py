"""Models in nnU-Net v2's layout, with random weights, and nnU-Net's own predictor to compare with."""

import contextlib
import io
import json
import warnings

import numpy as np
import pytest
import torch

nnUNetPredictor = pytest.importorskip("nnunetv2.inference.predict_from_raw_data").nnUNetPredictor
PlansManager = pytest.importorskip("nnunetv2.utilities.plans_handling.plans_handler").PlansManager
get_network_from_plans = pytest.importorskip(
    "nnunetv2.utilities.get_network_from_plans"
).get_network_from_plans

LIVER_AND_TUMOUR = {"background": 0, "liver": 1, "tumour": 2}
_RESAMPLING = {"is_seg": False, "order": 3, "order_z": 0, "force_separate_z": None}


def write_model(
    folder,
    labels=LIVER_AND_TUMOUR,
    channel="CT",
    *,
    spacing=(3, 2.2, 2.2),
    patch=(16, 24, 24),
    widths=(4, 6, 8),
    residual=False,
    old_plans=False,
    folds=(0,),
    mirror_axes=None,
    configuration="3d_fullres",
    dataset="Dataset003_Liver",
    plans=None,
    **settings,
):
    """`settings` go into the configuration, and `plans` into the plans around it."""
    base = {
        "preprocessor_name": "DefaultPreprocessor",
        "patch_size": patch,
        "spacing": [9] * len(patch),
        "normalization_schemes": ["CTNormalization" if channel == "CT" else "ZScoreNormalization"],
        "use_mask_for_norm": [False],
        **{
            f"resampling_fn_{each}": "resample_data_or_seg_to_shape"
            for each in ("data", "seg", "probabilities")
        },
        "resampling_fn_data_kwargs": _RESAMPLING,
        "resampling_fn_seg_kwargs": _RESAMPLING | {"is_seg": True, "order": 1},
        "resampling_fn_probabilities_kwargs": _RESAMPLING | {"order": 1},
        **_architecture(len(patch), widths, residual, old_plans),
    }
    intensities = {"mean": 90, "std": 45, "percentile_00_5": -60, "percentile_99_5": 220}
    all_plans = {
        "dataset_name": dataset,
        "plans_name": "nnUNetPlans",
        "image_reader_writer": "SimpleITKIO",
        "transpose_forward": [0, 1, 2],
        "transpose_backward": [0, 1, 2],
        "label_manager": "LabelManager",
        "foreground_intensity_properties_per_channel": {"0": intensities},
        "configurations": {
            "base": base,
            configuration: {"inherits_from": "base", "spacing": spacing, **settings},
        },
        **(plans or {}),
    }
    description = {"channel_names": {"0": channel}, "labels": labels, "file_ending": ".nii.gz"}
    description["regions_class_order"] = list(range(1, len(labels)))
    folder.mkdir(parents=True)
    (folder / "plans.json").write_text(json.dumps(all_plans))
    (folder / "dataset.json").write_text(json.dumps(description))

    for seed, fold in enumerate(folds):
        torch.manual_seed(seed)
        network = _network(folder, configuration)[0]
        _balance(network)
        (folder / f"fold_{fold}").mkdir()
        checkpoint = {
            "network_weights": network.state_dict(),
            "logging": {
                "ema_fg_dice": [np.float32(0.5)],
                "train_losses": [np.float64(1)],
                "dice": [np.ones(2)],
            },
            "init_args": {"configuration": configuration, "plans": all_plans, "device": torch.device("cuda")},
            "trainer_name": "nnUNetTrainer",
            "inference_allowed_mirroring_axes": mirror_axes,
        }
        torch.save(checkpoint, folder / f"fold_{fold}/checkpoint_final.pth")
    return folder


def _network(folder, configuration):
    """As nnU-Net's trainer builds it. The trainer itself needs a library under the LGPL."""
    manager = PlansManager(str(folder / "plans.json"))
    with warnings.catch_warnings(action="ignore"):
        plan = manager.get_configuration(configuration)
    description = json.loads((folder / "dataset.json").read_text())
    heads = manager.get_label_manager(description).num_segmentation_heads
    kind = (
        plan.network_arch_class_name,
        plan.network_arch_init_kwargs,
        plan.network_arch_init_kwargs_req_import,
    )
    return get_network_from_plans(*kind, 1, heads, deep_supervision=False), manager, plan, description


def _architecture(dimensions, widths, residual, old_plans):
    stages = len(widths)
    # The first stage works in plane, as it does for thick slices.
    is_thick = stages == 3
    kernels = [[1 if is_thick else 3, 3, 3][-dimensions:]] + [[3] * dimensions] * (stages - 1)
    strides = [[1] * dimensions, [1 if is_thick else 2, 2, 2][-dimensions:]] + [[2] * dimensions] * (
        stages - 2
    )
    if old_plans:
        return {
            "UNet_class_name": "PlainConvUNet",
            "UNet_base_num_features": widths[0],
            "unet_max_num_features": widths[-1],
            "n_conv_per_stage_encoder": [2] * stages,
            "n_conv_per_stage_decoder": [2] * (stages - 1),
            "num_pool_per_axis": [stages - 1] * dimensions,
            "pool_op_kernel_sizes": strides,
            "conv_kernel_sizes": kernels,
        }
    arguments = {
        "n_stages": stages,
        "features_per_stage": widths,
        "conv_op": f"torch.nn.modules.conv.Conv{dimensions}d",
        "kernel_sizes": kernels,
        "strides": strides,
        "n_blocks_per_stage" if residual else "n_conv_per_stage": [2] * stages,
        "n_conv_per_stage_decoder": [1 if residual else 2] * (stages - 1),
        "conv_bias": True,
        "norm_op": f"torch.nn.modules.instancenorm.InstanceNorm{dimensions}d",
        "norm_op_kwargs": {"eps": 1e-5, "affine": True},
        "dropout_op": None,
        "dropout_op_kwargs": None,
        "nonlin": "torch.nn.LeakyReLU",
        "nonlin_kwargs": {"inplace": True},
    }
    name = "ResidualEncoderUNet" if residual else "PlainConvUNet"
    return {
        "architecture": {
            "network_class_name": f"dynamic_network_architectures.architectures.unet.{name}",
            "arch_kwargs": arguments,
            "_kw_requires_import": ["conv_op", "norm_op", "dropout_op", "nonlin"],
        }
    }


@torch.no_grad()
def _balance(network):
    """Gives the zeros and ones of a new network values that matter, and each class a part of the image."""
    for name, parameter in network.named_parameters():
        if parameter.ndim == 1:
            parameter.normal_(name.endswith("weight"), 0.1)
    head = network.decoder.seg_layers[-1]
    head.weight.normal_()
    head.weight -= head.weight.mean(dim=1, keepdim=True)
    head.weight /= head.weight.norm(dim=1, keepdim=True)


def predict(folder, image, out, mirroring=True):
    """By nnU-Net itself, from one file to another."""
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        predictor = nnUNetPredictor(use_mirroring=mirroring, device=torch.device("cpu"), allow_tqdm=False)
        folds = predictor.auto_detect_available_folds(str(folder), "checkpoint_final.pth") or ["all"]
        saved = [
            torch.load(folder / f"fold_{fold}/checkpoint_final.pth", weights_only=False) for fold in folds
        ]
        network, manager, plan, description = _network(folder, saved[0]["init_args"]["configuration"])
        weights, axes = (
            [each["network_weights"] for each in saved],
            saved[0]["inference_allowed_mirroring_axes"],
        )
        predictor.manual_initialization(network, manager, plan, weights, description, "nnUNetTrainer", axes)
        files = predictor.plans_manager.image_reader_writer_class()
        voxels, properties = files.read_images([str(image)])
        files.write_seg(predictor.predict_single_npy_array(voxels, properties), str(out), properties)
    return out
