"""`vmdp lam check --speed`: how many samples a second the loader gives, with no model behind it."""

import time

from neural_lam.weather_dataset import WeatherDataModule

from .._batches.data_module import FastDataModule
from .._lam_datastore import VirtualMDPDatastore
from .training_options import TrainingOptions
from .verdicts import Finding

_SECONDS = 5


def measure_speed(datastore: VirtualMDPDatastore, options: TrainingOptions) -> Finding:
    """Time the loader for some seconds. It stops after one epoch, since a second would be cached."""
    module = (WeatherDataModule if options.stock_sampler else FastDataModule)(
        datastore=datastore,
        ar_steps_train=options.ar_steps_train,
        ar_steps_eval=options.ar_steps_eval,
        num_past_forcing_steps=options.num_past_forcing_steps,
        num_future_forcing_steps=options.num_future_forcing_steps,
        load_single_member=options.load_single_member,
        batch_size=options.batch_size,
        num_workers=options.num_workers,
        eval_split=options.eval or "test",
    )
    module.setup("test" if options.eval else "fit")
    loader = module.test_dataloader() if options.eval else module.train_dataloader()
    start, arrivals = time.perf_counter(), list[tuple[float, int]]()
    for batch in loader:
        arrivals.append((time.perf_counter() - start, len(batch[0])))
        if arrivals[-1][0] - arrivals[0][0] > _SECONDS:
            break
    # Starting worker processes takes seconds, and is done only once.
    wait = arrivals[0][0] if options.stock_sampler and options.num_workers and len(arrivals) > 1 else 0
    samples = sum(size for seconds, size in arrivals if seconds > wait)
    return Finding(
        "ok",
        f"speed: {samples / (arrivals[-1][0] - wait):,.1f} samples per second, over {samples:,} of the "
        f"{options.splits[0]} split in batches of {options.batch_size}; "
        f"the first batch took {arrivals[0][0]:.2f} s",
    )
