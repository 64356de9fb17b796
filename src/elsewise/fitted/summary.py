"""A model in a few lines."""

import numpy as np

from elsewise.core.errors import counted, listing
from elsewise.core.graph import Graph, Kind, controllers_of
from elsewise.core.hidden import HiddenSummary
from elsewise.fitted.identified import origin, standings
from elsewise.fitted.manifest import WorldManifest


def summarise(manifest: WorldManifest, graph: Graph) -> str:
    layout, across = manifest.layout, graph.across
    counts = np.bincount(graph.kind[graph.selected & across], minlength=len(Kind))
    kinds = ", ".join(f"{counts[kind]} {kind.label}" for kind in Kind if counts[kind])
    lines = [
        f"data       {counted(manifest.episodes, 'episode')}, {counted(manifest.rows, 'row')}; "
        f"{counted(len(layout.states), 'state')}, {counted(len(layout.controls), 'control')}",
        f"graph      {counted(counts.sum(), 'edge')} between variables{f' ({kinds})' * bool(kinds)}"
        ", at a false-discovery rate of "
        f"{manifest.settings.false_discovery_rate * 100:g}%",
    ]
    if perception := manifest.perception:
        single = len(standings(perception, layout.states)["single"])
        lines.insert(1, f"states     learned from {origin(perception)}; {single} identified singly")
    if tracks := manifest.tracks:
        lines[1:1] = [
            f"states     tracks of {tracks.explained:.0%} of what moves: {listing(layout.states)}",
            *(f"           {own}" for own in (*tracks.constraints, *tracks.regularities)),
        ]
    if keypoints := manifest.keypoints:
        lines.insert(
            1,
            f"states     {counted(len(keypoints.kind_of), 'keypoint')} of {keypoints.numbers} "
            f"numbers; they redraw held-out frames at {keypoints.psnr:.1f} dB",
        )
    if sensors := manifest.sensors:
        lines += [f"clock      {own}" for own in sensors.of_the_clock(layout)]
        if noisy := [name for name, size in zip(layout.states, sensors.noise, strict=True) if size]:
            lines.append(f"sensors    noisy: {listing(noisy)}")
    if hidden := manifest.tested_hidden:
        lines += _on_hidden(hidden, layout.variables)
    if dynamics := manifest.dynamics:
        ratios = [fit.error / fit.baseline_error for fit in manifest.forecast_fits.values()] or [0]
        lines += [
            f"dynamics   {dynamics.description}",
            f"held out   over {dynamics.held_out.horizon} steps, the median state's error is "
            f"{np.median(ratios):.0%} of that of repeating its last value",
        ]
    if dynamics and (outcomes := dynamics.outcomes):
        lines.append(
            f"what-ifs   over {outcomes.steps} steps, the keypoints' squared error is "
            f"{outcomes.ratio:.0%} of that of copying"
        )
    if hidden and hidden.error_ratio is not None:
        lines.append(
            f"           with hidden causes it is {hidden.error_ratio:.0%} of that without"
        )
    lines += [
        f"control    {control.name}: {control.unexplained:.1%} of its variation is unexplained"
        + (", and it reacts to the states" if control.reacts else "")
        for control in manifest.controls
        if not control.controller
    ]
    lines += [
        f"feedback   {own.output}: {own.description}" for own in controllers_of(manifest.controls)
    ]
    return "\n".join(lines)


def _on_hidden(hidden: HiddenSummary, names: list[str]) -> list[str]:
    lines = [
        f"hidden     {cause.name} drives "
        f"{listing((names[k] for k in cause.children), 4) or 'little'} "
        f"in {cause.active_share:.0%} of rows; {hidden.standing(cause)}"
        for cause in hidden.causes
    ]
    if hidden.objects:
        first = listing(names[variable] for variable in hidden.objects[0])
        lines.append(f"objects    {len(hidden.objects)} like that of {first}")
    return lines
