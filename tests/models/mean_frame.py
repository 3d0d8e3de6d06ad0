"""A third method: a linear map of a walk's mean frame, trained to tell the subjects apart."""

import torch
from torch import nn

from gaitfast.core import distributed
from gaitfast.models.method import Method
from gaitfast.models.recogniser import Recogniser
from gaitfast.models.settings import Settings, Size
from gaitfast.models.trainer import Trainer, descend


class MeanFrameSettings(Settings):
    size: Size = 32
    batch_size: Size = 16


class MeanFrame(nn.Module):
    def __init__(self, settings, channels, subjects):
        super().__init__()
        self.settings = settings
        self.features = nn.Sequential(nn.Flatten(), nn.Linear(channels * 64 * 64, settings.size))
        self.classifier = nn.Linear(settings.size, subjects)

    def forward(self, frames, labels):
        return nn.functional.cross_entropy(self.classifier(self.features(frames)), labels)


class MeanFrameTrainer(Trainer):
    def __init__(self, model, data):
        super().__init__(model)
        self.store, self.walks = data.store, data.training
        self.subjects = sorted({self.store.walks[index].subject for index in self.walks})

    def batch(self, step):
        size = self.settings.batch_size
        walks = self.random(step).choice(self.walks, size)[distributed.share(size)]
        frames = [torch.tensor(self.store.frames(index)).div(255).mean(0) for index in walks]
        labels = [self.subjects.index(self.store.walks[index].subject) for index in walks]
        return torch.stack(frames), torch.tensor(labels)

    def step(self, step, batch):
        loss = self.replica(*batch)
        descend(self.optimizer, loss)
        return {"identity": loss.detach()}


class MeanFrameRecogniser(Recogniser):
    def __init__(self, model, precision):
        super().__init__(model.classifier.weight.device, precision)
        self.model = model

    def embed(self, clips, view=None):
        return nn.functional.normalize(self.model.features(clips.mean(1)).float())


class MeanFrameMethod(Method):
    name = "mean-frame"
    settings = MeanFrameSettings

    def build_model(self, settings, channels, views, subjects):
        return MeanFrame(settings, channels, subjects)

    def trainer(self, model, data):
        return MeanFrameTrainer(model, data)

    def recogniser(self, model, views, precision):
        return MeanFrameRecogniser(model, precision)
