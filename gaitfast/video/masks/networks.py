"""Masks by neural networks, which need no fixed camera."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from pickle import UnpicklingError

import cv2
import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from gaitfast.core.devices import choose_device
from gaitfast.errors import GaitfastError, require
from gaitfast.video.frames import Frame
from gaitfast.video.masks.masker import MIN_HEIGHT, Masker, People

DETR = "facebook/detr-resnet-50"
SAM = "facebook/sam2.1-hiera-tiny"
MIN_SCORE = 0.8
MAX_SHARED = 0.7  # of a mask's pixels that a likelier one may cover; more is the same person found twice
_COCO_PERSON, _COCO_CLASSES = 1, 91


@lru_cache(maxsize=1)
def load_network(name: str, weights: Path | None, device: str) -> Masker:
    """Networks keep no state between frames, so one serves video after video."""
    return (MaskRCNN if name == "maskrcnn" else DetrSam)(weights, choose_device(device))


class MaskRCNN(Masker):
    """torchvision's Mask R-CNN with a ResNet-50, trained on COCO."""

    def __init__(self, weights: Path | None, device: torch.device) -> None:
        require("masks", "torchvision")
        from torchvision.models.detection import MaskRCNN_ResNet50_FPN_Weights, maskrcnn_resnet50_fpn

        with _loading("Mask R-CNN", weights, "a file of maskrcnn_resnet50_fpn's weights for COCO"):
            if weights is None:
                state = MaskRCNN_ResNet50_FPN_Weights.COCO_V1.get_state_dict(check_hash=True)
            elif weights.suffix == ".safetensors":
                state = load_file(weights)
            else:
                state = torch.load(weights, "cpu", weights_only=True)
            self.model = maskrcnn_resnet50_fpn(
                weights_backbone=None, num_classes=_COCO_CLASSES, box_score_thresh=MIN_SCORE
            )
            self.model.load_state_dict(state)
        for module in self.model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.eps = 1e-30  # the COCO weights were trained with none
        self.model.to(device).eval()
        self._device = device

    @torch.inference_mode()
    def find(self, frame: Frame) -> People:
        image = torch.tensor(frame.working, device=self._device).permute(2, 0, 1) / 255
        (found,) = self.model([image])
        return _people(found["masks"][found["labels"] == _COCO_PERSON, 0])


class DetrSam(Masker):
    """DETR finds each person's box, and SAM 2.1 the mask in it."""

    def __init__(self, weights: Path | None, device: torch.device) -> None:
        require("masks", "torchvision", "transformers")
        from transformers import AutoImageProcessor, DetrForObjectDetection, Sam2Model, Sam2Processor

        detr, sam = (
            (DETR, SAM) if weights is None else (weights.resolve() / "detr", weights.resolve() / "sam")
        )
        with _loading("DETR and SAM", weights, f"a folder with {DETR} in detr/ and {SAM} in sam/"):
            local = weights is not None
            self._detr_inputs = AutoImageProcessor.from_pretrained(detr, local_files_only=local)
            self._detr = DetrForObjectDetection.from_pretrained(detr, local_files_only=local).to(device)
            self._sam_inputs = Sam2Processor.from_pretrained(sam, local_files_only=local)
            self._sam = Sam2Model.from_pretrained(sam, local_files_only=local).to(device)
        self._device = device

    @torch.inference_mode()
    def find(self, frame: Frame) -> People:
        image = torch.tensor(frame.working).permute(2, 0, 1)
        boxes = self._boxes(image)
        if not boxes:
            return _people(torch.zeros(0, *image.shape[1:]))
        inputs = self._sam_inputs(images=image, input_boxes=[boxes], return_tensors="pt").to(self._device)
        logits = self._sam(**inputs, multimask_output=False).pred_masks[0]
        logits = torch.nn.functional.interpolate(logits, image.shape[1:], mode="bilinear")
        return _people(logits[:, 0].sigmoid())

    def _boxes(self, image: Tensor) -> list[list[float]]:
        outputs = self._detr(**self._detr_inputs(images=image, return_tensors="pt").to(self._device))
        (found,) = self._detr_inputs.post_process_object_detection(outputs, MIN_SCORE, [image.shape[1:]])
        order = found["scores"].argsort(descending=True)
        return found["boxes"][order][found["labels"][order] == _COCO_PERSON].tolist()


@contextmanager
def _loading(model: str, weights: Path | None, expected: str) -> Iterator[None]:
    try:
        yield
    except (
        OSError,
        EOFError,
        RuntimeError,
        TypeError,
        ValueError,
        UnpicklingError,
        SafetensorError,
    ) as error:
        failure = f"Can't download {model}" if weights is None else f"Can't load {model} from {weights}"
        reason = str(error).strip().partition("\n")[0][:200]
        raise GaitfastError(f"{failure} ({reason}). Give --weights {expected}.") from error


def _people(probabilities: Tensor) -> People:
    """From one mask a person, `[N, H, W]` from 0 to 1 and the likeliest first."""
    masks = (probabilities * 255).round().byte().cpu().numpy()
    taken = np.zeros(masks.shape[1:], bool)
    rows, boxes = [], []
    for row, mask in enumerate(masks):
        solid = mask >= 128
        x, y, width, height = cv2.boundingRect(solid.view(np.uint8))
        if height >= MIN_HEIGHT and taken[solid].mean() <= MAX_SHARED:
            taken |= solid
            rows.append(row)
            boxes.append((x, y, x + width, y + height))
    return People(masks[rows], np.array(boxes, np.int64).reshape(-1, 4))
