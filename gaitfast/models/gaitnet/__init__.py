"""GaitNet: Zhang et al., "Gait Recognition via Disentangled Representation Learning", CVPR 2019."""

from collections.abc import Sequence

from gaitfast.core.devices import Precision
from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.models.gaitnet.network import GaitNet
from gaitfast.models.gaitnet.pretrainer import GaitNetPretrainer
from gaitfast.models.gaitnet.recogniser import GaitNetRecogniser
from gaitfast.models.gaitnet.settings import GaitNetSettings
from gaitfast.models.gaitnet.trainer import Clips, GaitNetTrainer, gaitnet_step, pairable_walks
from gaitfast.models.method import Changes, Method
from gaitfast.models.settings import Recipe
from gaitfast.models.trainer import TrainingData
from gaitfast.models.views import holds_faces


class GaitNetMethod(Method[GaitNetSettings, GaitNet]):
    name = "gaitnet"
    settings = GaitNetSettings
    own_loop = (gaitnet_step, Clips)

    def build_model(self, settings: GaitNetSettings, channels: int, views: int, subjects: int) -> GaitNet:
        return GaitNet(settings, channels, subjects + settings.virtual_subjects)

    def trainer(self, model: GaitNet, data: TrainingData) -> GaitNetTrainer:
        return GaitNetTrainer(model, data.store, data.training)

    def pretrainer(self, model: GaitNet) -> GaitNetPretrainer:
        return GaitNetPretrainer(model)

    def adopt(self, model: GaitNet, trained: GaitNet) -> None:
        """The classifier is for other people, and a part that only one of the two has stays as it is."""
        weights = {name: x for name, x in trained.state_dict().items() if ".classifier." not in name}
        model.load_state_dict(weights, strict=False)

    def recogniser(self, model: GaitNet, views: Sequence[str], precision: Precision) -> GaitNetRecogniser:
        return GaitNetRecogniser(model, precision)

    def suit_store(self, store: Store, recipe: Recipe, changes: Changes) -> GaitNetSettings:
        if holds_faces(store) or not any(walk.length for walk in store.walks):
            raise GaitfastError(
                f"GaitNet learns from the frames of walks, but {store.path} holds "
                f"{'single images' if holds_faces(store) else 'GEIs alone'}. "
                "Train mvgsr on it, or prepare frames."
            )
        return self.choose_settings(recipe, changes)

    def training_walks(self, store: Store, indices: Sequence[int], settings: GaitNetSettings) -> list[int]:
        return pairable_walks(store, indices, settings)
