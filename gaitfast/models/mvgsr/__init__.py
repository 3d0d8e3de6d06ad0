"""MvGSR: Han, Xing and Wu, "Learning Multi-view Generator Network for Shared Representation", ICPR 2018."""

from collections.abc import Sequence

from gaitfast.core.devices import Precision
from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.models.method import Changes, Method
from gaitfast.models.mvgsr.network import Mvgsr
from gaitfast.models.mvgsr.recogniser import MvgsrRecogniser
from gaitfast.models.mvgsr.settings import FACES, MvgsrSettings
from gaitfast.models.mvgsr.step import Examples, mvgsr_step
from gaitfast.models.mvgsr.trainer import MvgsrTrainer
from gaitfast.models.settings import Recipe, Settings
from gaitfast.models.trainer import TrainingData
from gaitfast.models.views import holds_faces


class MvgsrMethod(Method[MvgsrSettings, Mvgsr]):
    name = "mvgsr"
    settings = MvgsrSettings
    own_loop = (mvgsr_step, Examples)
    most_views = 1024

    def build_model(self, settings: MvgsrSettings, channels: int, views: int, subjects: int) -> Mvgsr:
        return Mvgsr(settings, views, channels)

    def trainer(self, model: Mvgsr, data: TrainingData) -> MvgsrTrainer:
        return MvgsrTrainer(model, data)

    def recogniser(self, model: Mvgsr, views: Sequence[str], precision: Precision) -> MvgsrRecogniser:
        return MvgsrRecogniser(model, views, precision)

    def suit_store(self, store: Store, recipe: Recipe, changes: Changes) -> MvgsrSettings:
        if holds_faces(store) and not isinstance(changes, Settings):
            changes = {**FACES.get(recipe, {}), **(changes or {})}
        settings = self.choose_settings(recipe, changes)
        if settings.faces and not holds_faces(store):
            raise GaitfastError(f"{store.path} holds walks, not faces. Leave the setting faces out.")
        return settings
