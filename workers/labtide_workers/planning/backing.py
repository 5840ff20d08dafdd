"""How strongly each adviser backs the experiments that have just been picked. Its trust is later judged on that."""

import torch

from labtide_workers.planning.batch import Batch
from labtide_workers.surrogate.posterior import Posterior


def add_backing(batch: Batch) -> None:
    """The gain in the predicted objectives that each one's advice brings by itself, in standard deviations,
    plus its support for the point.
    """
    advisers = [list(dict.fromkeys(counsel.adviser for counsel, _ in picker.regions)) for picker in batch.pickers]
    if not any(advisers):
        return
    picked = [picker.picked for picker in batch.pickers]
    features, plain = batch.each_output(batch.features(picked)), Posterior.of(batch.fitted)
    mean, deviation = plain.moments(features)
    for turn in range(max(map(len, advisers))):
        speakers = [names[turn] if turn < len(names) else None for names in advisers]
        regions = batch.regions(
            [
                [counsel.advice.confidence * (counsel.adviser == speaker) for counsel, _ in picker.regions]
                for picker, speaker in zip(batch.pickers, speakers, strict=True)
            ]
        )
        shifted = plain.shifted(regions).moments(features)[0]
        gains = torch.where(regions.matched[:, None, None], mean.abs() - shifted.abs(), shifted - mean) / deviation
        pushes = gains[..., 0].unflatten(0, (-1, batch.outputs))[:, : len(batch.matched)].mean(1).nan_to_num(0).tolist()
        for picker, speaker, points, own in zip(batch.pickers, speakers, picked, pushes, strict=True):
            if speaker is not None:
                totals = picker.support(points, speaker) + own[: len(points)]
                for backing, total in zip(picker.plan.backing, totals.round(3).tolist(), strict=True):
                    backing[speaker] = total
