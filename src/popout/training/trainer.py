"""The training loop."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from popout.errors import PopoutError
from popout.export.model_file import save_model
from popout.model_card import Card, Stage
from popout.networks import replace_cpu_layers
from popout.training.batches import BatchSampler
from popout.training.checkpoint import Weights, copy_weights_to_host, load_checkpoint, save_checkpoint
from popout.training.data import TrainingData
from popout.training.device import DeviceContext
from popout.training.gpu_layers import replace_gpu_layers
from popout.training.logger import TrainingLogger
from popout.training.objective import Objective
from popout.training.optimizer import WeightAverage, build_optimizer, get_lr_factor, interpolate_weights, set_train_mode
from popout.training.plan import TrainingPlan
from popout.training.run_directory import RunDirectory
from popout.training.schedule import Schedule, TrainerState
from popout.training.validation import get_selection_score, validate

SYNCHRONIZATION_INTERVAL_SECONDS = 2.0
MAX_LISTED_SAMPLES = 16


class Trainer:
    """Trains `network` on `data`, from the run's checkpoint if `is_resuming`."""

    def __init__(
        self,
        network: nn.Module,
        plan: TrainingPlan,
        data: TrainingData,
        run: RunDirectory,
        context: DeviceContext,
        *,
        is_resuming: bool = False,
        compiled: bool = False,
    ) -> None:
        self.network, self.plan, self.data, self.run, self.context = network, plan, data, run, context
        self.recipe, config = plan.recipe, plan.recipe.optimizer
        if context.device.type == "cpu":
            replace_cpu_layers(network)
        elif compiled:
            replace_gpu_layers(network)
        torch.manual_seed(self.recipe.seed)  # for the distillation heads
        self.objective = Objective(network, self.recipe, context)
        self.objective.to(context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizer = build_optimizer(self.objective, config)
        self.parameters = [parameter for parameter in self.objective.parameters() if parameter.requires_grad]
        self.average = WeightAverage(network, config.ema_decay) if config.ema_decay else None
        self.modules = {"network": network, "heads": self.objective.heads}
        if self.average:
            self.modules["average"] = self.average.network
        self.initial_weights = copy_weights_to_host(network) if self.recipe.initial_model_fraction else {}
        self.best: Weights = {}
        self.state = TrainerState()
        if is_resuming:
            self.best, self.state = load_checkpoint(run.checkpoint_path, self.modules, self.optimizer)
        if len(set(context.all_gather(self.state.step)[0])) > 1:
            raise PopoutError(f"To resume, every machine must see the same {run.path}: put it on a shared disk.")

        distributed = context.wrap_ddp(self.objective)
        self.compute_loss = torch.compile(distributed, dynamic=False) if compiled else distributed
        sizes = {plan.card.size, *self.recipe.progressive_sizes, *self.recipe.multi_scale_sizes}
        self._uncompiled_sizes = sizes if compiled else set()
        self.sampler = BatchSampler(data, self.recipe, plan.card, context)
        self.images_per_step = self.recipe.batch_size * config.accumulation_steps * context.world_size
        self.schedule = Schedule(self.recipe, plan.card.size, plan.epoch_size / self.images_per_step, self.state)
        set_train_mode(network)

    def fit(self, checkpoint_interval: float) -> None:
        """Train to the end of the schedule. Ctrl-C and SIGTERM finish the step, save, and raise KeyboardInterrupt."""
        with TrainingLogger(self.run, self.schedule, self.context) as logger, _defer_interrupts() as interrupt:
            saved_at = time.monotonic()
            while self.schedule.progress < 1:
                is_interrupted = self._run_steps(
                    min(checkpoint_interval, SYNCHRONIZATION_INTERVAL_SECONDS), logger, interrupt
                )
                if self.context.is_main_process:
                    if self._is_validation_due():
                        self._validate(logger)
                    is_last = is_interrupted or self.schedule.progress == 1
                    if is_last or time.monotonic() - saved_at >= checkpoint_interval:
                        save_checkpoint(self.run.checkpoint_path, self.modules, self.optimizer, self.best, self.state)
                        saved_at = time.monotonic()
                if is_interrupted:
                    logger.log_message(f"Saved at step {self.state.step}. The same command resumes.")
                    raise KeyboardInterrupt

    def run_step(self) -> Tensor:
        """Take one optimizer step, without waiting for the device. Return its (loss, gradient norm)."""
        config, size = self.recipe.optimizer, self.schedule.get_input_size()
        torch.manual_seed(hash((self.recipe.seed, self.state.step, self.context.rank)))
        self.optimizer.zero_grad()
        losses = []
        for batch_index in self._get_batch_indices(self.state.step):
            loss = self.compute_loss(self.sampler.create_batch(batch_index, size)) / config.accumulation_steps
            loss.backward()
            losses.append(loss.detach())
        norm = nn.utils.clip_grad_norm_(self.parameters, config.max_grad_norm or math.inf)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * get_lr_factor(config, self.schedule.progress)
        self.optimizer.step()
        if self.average:
            self.average.update(self.state.step)
        return torch.stack([torch.stack(losses).sum(), norm])

    def save_best_model(self, data_name: str) -> Card:
        """Write the best weights as the run's model, and remove the checkpoint."""
        stage = Stage(
            recipe=self.plan.get_public_recipe().to_dict(),
            data=data_name,
            pairs=len(self.plan.training),
            unlabelled=self.plan.epoch_size - len(self.plan.training),
            steps=self.state.step,
            photos_seen=self.state.step * self.images_per_step,
            minutes=round(self.state.seconds / 60, 2),
            hardware=self.context.describe_hardware(),
            validation=self.state.best,
            validation_intervals=self.state.best_intervals,
        )
        self.network.load_state_dict(self.best)
        card = replace(self.plan.card, training=(*self.plan.card.training, stage))
        card = save_model(self.network, card, self.run.model_path)
        self.run.checkpoint_path.unlink()
        return card

    def _run_steps(self, seconds: float, logger: TrainingLogger, interrupt: threading.Event) -> bool:
        """Train for `seconds` or until validation is due, then read the losses back. Return whether interrupted."""
        results, started_at, start_seconds = [], time.monotonic(), self.state.seconds
        while True:
            step_started_at = time.monotonic()
            size = self.schedule.get_input_size()
            is_compiling = size in self._uncompiled_sizes
            self._uncompiled_sizes.discard(size)
            results.append(self.run_step())
            is_timed_out = self.state.seconds - start_seconds >= seconds or self.context.device.type == "cpu"
            # The device drains its queue within the step, so that the wait counts as training time.
            values = torch.stack(results).tolist() if is_timed_out else None
            durations, interrupts = self.context.all_gather(time.monotonic() - step_started_at, interrupt.is_set())
            self.schedule.advance(0 if is_compiling else durations[0])
            if is_timed_out or any(interrupts) or self.schedule.progress == 1:
                break
        losses, norms = zip(*values or torch.stack(results).tolist(), strict=True)
        for step, (loss, norm) in enumerate(zip(losses, norms, strict=True), self.state.step - len(results)):
            if not math.isfinite(loss + norm):
                raise self._make_divergence_error(step, "gradient" if math.isfinite(loss) else "loss")
        logger.log_steps(losses, len(results) * self.images_per_step / (time.monotonic() - started_at))
        return any(interrupts)

    def _get_batch_indices(self, step: int) -> range:
        count = self.recipe.optimizer.accumulation_steps
        return range(step * count, (step + 1) * count)

    def _make_divergence_error(self, step: int, quantity: str) -> PopoutError:
        rows = [row for index in self._get_batch_indices(step) for row in self.sampler.get_rows(index)]
        names = ", ".join(self.data.store.names[row] for row in rows[:MAX_LISTED_SAMPLES])
        return PopoutError(
            f"The {quantity} is not finite at step {step + 1}, on the batch {names}"
            f"{', ...' * (len(rows) > MAX_LISTED_SAMPLES)}. Try a lower optimizer.learning_rate, or precision fp32."
        )

    def _get_validation_part(self) -> int:
        return int(self.schedule.progress * self.recipe.validation.count)

    def _is_validation_due(self) -> bool:
        """After each part of the run, unless the part was so short that validation would dominate the time."""
        image_count = (self.state.step - self.state.validated_step) * self.images_per_step
        is_new_part = self._get_validation_part() > self.state.validated_part
        validation_size = len(self.plan.validation) + self.plan.held_out_count
        return self.schedule.progress == 1 or (is_new_part and image_count >= 2 * validation_size)

    def _validate(self, logger: TrainingLogger) -> None:
        network, state = self.average.network if self.average else self.network, self.state
        if self.initial_weights:
            network = interpolate_weights(network, self.initial_weights, self.recipe.initial_model_fraction)
        result = validate(network, self.plan, self.data, self.context)
        set_train_mode(self.network)
        state.validated_step, state.validated_part = state.step, self._get_validation_part()
        if is_best := not state.best or get_selection_score(result.scores) >= get_selection_score(state.best):
            state.best, state.best_intervals = result.scores, result.intervals
            self.best = copy_weights_to_host(network)
        logger.log_validation(result, is_best)


@contextmanager
def _defer_interrupts() -> Iterator[threading.Event]:
    """Yield an event that the first Ctrl-C or SIGTERM sets. A second Ctrl-C interrupts immediately."""
    event = threading.Event()

    def handle_signal(signal_number: int, frame: object) -> None:
        if event.is_set() and signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        event.set()

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, signal_number, signal.signal(signal_number, handle_signal))
        yield event
