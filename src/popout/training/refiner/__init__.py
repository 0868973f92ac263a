"""The training recipe of the matting refiner: `python -m popout.training.refiner --help`."""
