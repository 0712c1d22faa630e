"""What the science, reference and difference images of a detection look like, in units of their own noise."""

import numpy as np

from skysweep_kernels.support.compilation import Real, finite_kernel, kernel
from skysweep_kernels.support.order_statistics import select_rank

SIDE, CENTRE = 63, 31
PLANES = ("science", "reference", "difference")
_PLANE_FEATURES = {
    "snr": "Signal-to-noise ratio of a Gaussian fitted at the centre",
    "width": "That Gaussian's sigma in pixels",
    "misfit": "What it leaves beyond the noise, over its peak",
    "offset": "Pixels from the centre to the centroid",
    "elongation": "Ellipticity of the light around the centroid",
    "sharpness": "The central peak less its four neighbours' mean, over the peak",
    "core": "The sum within 1.5 pixels of the centre, over its noise",
    "wing": "The mean from 2 to 4 pixels out, over the core's",
    "halo": "The mean from 4 to 9 pixels out, over its noise",
    "correlation": "Of the noise in neighbouring pixels",
    "brightest": "The highest pixel, over the noise",
    "brightest_distance": "Its distance from the centre",
    "bright_share": "Share of the pixels above 3 times the noise",
}
MEANINGS = {
    **{
        f"{plane}_{name}": f"{meaning}, in the {plane}" for plane in PLANES for name, meaning in _PLANE_FEATURES.items()
    },
    "masked_share": "Share of the pixels that are NaN or beyond the edge",
    "masked_distance": "Pixels from the centre to the nearest of those",
    "saturated_pixels": "Pixels of the science image within 3% of a high maximum",
    "star_width": "Sigma of the brightest star away from the centre, in the science image",
    "width_ratio": "The difference's width over that star's",
    "change": "The science's core less the reference's, over the sum of their sizes",
    "explained": "The science's core over the difference's, as a share of both",
    "negative_depth": "The lowest pixel of the difference within 4 of the centre, over the highest",
    "negative_share": "Negative light beyond the noise there, over all such light",
    "dipole": "Pixels between the positive and the negative light, times the lesser's share",
    "asymmetry": "Change of the difference there when it is turned by 180 degrees, beyond the noise",
    "ring_scatter": "Scatter of the difference from 3 to 9 pixels out, over the noise",
    "dark_share": "Share of the difference's pixels below -3 times the noise",
    "other_peaks": "Other peaks and troughs in the difference",
    "other_peak_ratio": "The highest of those peaks, over the central one",
    "other_peak_distance": "Pixels to the nearest of them",
    "unevenness": "Scatter of the difference's blocks of 7 by 7 pixels, over that of noise",
    "streak": "Signal-to-noise ratio of the best line through the centre of the difference",
    "streak_both_sides": "The same for the line whose weaker half is strongest",
    "streak_tilt": "Degrees from the best line to the nearer axis",
    "central_line": "Signal-to-noise ratio of the strongest row or column within 2 of the centre, of either sign",
    "any_line": "The same of any row or column",
    "nearby_residual": "The difference's largest value of either sign from 4 to 15 pixels out, over the central one",
    "star_residual": "What is left in the difference of the brightest star away from the centre, as a share of it",
}
NAMES = tuple(MEANINGS)
_PLANE_FEATURE_COUNT, _FEATURE_COUNT = len(_PLANE_FEATURES), len(NAMES)
_BOX_RADIUS = 5
_WIDTHS = 0.4 * 1.22 ** np.arange(13)
_ANGLES = 48
_CLIP = 3.0
_OFFSETS = np.hypot(*np.mgrid[-CENTRE : CENTRE + 1, -CENTRE : CENTRE + 1]).astype(np.float32)
_TURNS = np.pi * np.arange(_ANGLES) / _ANGLES
_LINES = np.rint(np.stack([np.sin(_TURNS), np.cos(_TURNS)], 1)[:, None] * np.arange(4, CENTRE)[:, None]).astype(
    np.int64
)


@kernel
def _standardize_image(image: np.ndarray, side: int, z: np.ndarray) -> tuple[Real, int]:
    """Into `z`, with 0 where there is no pixel. Returns the noise, and the number of pixels."""
    low, step = CENTRE - side // 2, 1 + side // 24
    sample, count = np.empty(SIDE * SIDE, np.float32), 0
    for y in range(low, low + side, step):
        for x in range(low + y % step, low + side, step):
            sample[count] = image[y, x]
            count += abs(image[y, x]) < 1e30
    z[:] = 0
    if count < 4:
        return 1.0, 0
    middle = np.float32(select_rank(sample[:count], count // 2))
    deviations = np.abs(sample[:count] - middle)
    noise = np.float32(1.4826 * select_rank(deviations, count // 2))
    noise = noise if noise > 0 else np.float32(deviations.mean())
    pixels, total, squares, quiet, pixel_count = image.ravel(), np.float32(0), np.float32(0), 0, 0
    for value in pixels:
        is_quiet = abs(value - middle) < np.float32(_CLIP) * noise
        residual = value - middle if is_quiet else np.float32(0)
        total, squares, quiet, pixel_count = (
            total + residual,
            squares + residual * residual,
            quiet + is_quiet,
            pixel_count + (abs(value) < 1e30),
        )
    if squares > 0:
        middle, noise = middle + np.float32(total / quiet), np.float32(1.014 * np.sqrt(squares / quiet))
    scale, out = np.float32(1 / noise if noise > 0 else 1), z.ravel()
    for index in range(len(pixels)):
        value = (pixels[index] - middle) * scale
        out[index] = min(max(value, np.float32(-1e8)), np.float32(1e8)) if abs(pixels[index]) < 1e30 else np.float32(0)
    return noise, pixel_count


@finite_kernel
def _measure_ring(z: np.ndarray, inner: float, outer: float) -> tuple[float, float, int]:
    """The mean, the mean square and the count."""
    total, squares, count, radius = 0.0, 0.0, 0, int(outer)
    for y in range(CENTRE - radius, CENTRE + radius + 1):
        for x in range(CENTRE - radius, CENTRE + radius + 1):
            if inner <= _OFFSETS[y, x] < outer:
                total, squares, count = total + z[y, x], squares + z[y, x] ** 2, count + 1
    return total / count, squares / count, count


@finite_kernel
def _find_ring_maximum(z: np.ndarray, inner: int, outer: int) -> np.float32:
    largest = np.float32(0)
    for y in range(CENTRE - outer, CENTRE + outer + 1):
        for x in range(CENTRE - outer, CENTRE + outer + 1):
            largest = max(largest, abs(z[y, x]) * (inner <= _OFFSETS[y, x] < outer))
    return largest


@finite_kernel
def _fit_source(z: np.ndarray, row: int, column: int) -> tuple[float, float, float, float, float]:
    """A round Gaussian and a level near a pixel: the first five of _PLANE_FEATURES."""
    box, offsets = (
        z[row - _BOX_RADIUS : row + _BOX_RADIUS + 1, column - _BOX_RADIUS : column + _BOX_RADIUS + 1],
        np.arange(-_BOX_RADIUS, _BOX_RADIUS + 1),
    )
    y0 = x0 = ellipticity = 0.0
    for _ in range(3):
        down, across = np.exp(-((offsets - y0) ** 2) / 5), np.exp(-((offsets - x0) ** 2) / 5)
        total, sy, sx, syy, sxx, sxy = 1e-9, 0.0, 0.0, 0.0, 0.0, 0.0
        for y in range(len(offsets)):
            for x in range(len(offsets)):
                light, dy, dx = max(box[y, x], 0) * down[y] * across[x], offsets[y] - y0, offsets[x] - x0
                total, sy, sx = total + light, sy + light * dy, sx + light * dx
                syy, sxx, sxy = syy + light * dy * dy, sxx + light * dx * dx, sxy + light * dx * dy
        y0, x0, ellipticity = y0 + sy / total, x0 + sx / total, np.hypot(syy - sxx, 2 * sxy) / (syy + sxx + 1e-9)
    size, level = box.size, box.astype(np.float64).mean()
    gains, heights = np.empty(len(_WIDTHS)), np.empty(len(_WIDTHS))
    for index, width in enumerate(_WIDTHS):
        down, across = np.exp(-0.5 * ((offsets - y0) / width) ** 2), np.exp(-0.5 * ((offsets - x0) / width) ** 2)
        product = 0.0
        for y in range(len(offsets)):
            for x in range(len(offsets)):
                product += (box[y, x] - level) * down[y] * across[x]
        norm = (down**2).sum() * (across**2).sum() - (down.sum() * across.sum()) ** 2 / size + 1e-12
        gains[index], heights[index] = product / np.sqrt(norm), product / norm
    best = gains.argmax()
    width, snr = _WIDTHS[best], gains[best]
    if 0 < best < len(_WIDTHS) - 1:
        shift = (gains[best + 1] - gains[best - 1]) / (4 * snr - 2 * gains[best - 1] - 2 * gains[best + 1] + 1e-12)
        width, snr = width * 1.22**shift, snr + shift * (gains[best + 1] - gains[best - 1]) / 4
    excess_variance = (((box - level) ** 2).sum() - snr**2) / size - 1
    return (
        snr,
        width,
        np.sign(excess_variance) * np.sqrt(abs(excess_variance)) / (abs(heights[best]) + 1),
        np.hypot(y0, x0),
        ellipticity,
    )


@finite_kernel
def _measure_plane(z: np.ndarray, pixel_count: int, out: np.ndarray) -> None:
    out[0], out[1], out[2], out[3], out[4] = _fit_source(z, CENTRE, CENTRE)
    y, x = divmod(z[CENTRE - 1 : CENTRE + 2, CENTRE - 1 : CENTRE + 2].argmax(), 3)
    y, x = y + CENTRE - 1, x + CENTRE - 1
    out[5] = (z[y, x] - (z[y - 1, x] + z[y + 1, x] + z[y, x - 1] + z[y, x + 1]) / 4) / (abs(z[y, x]) + 0.1)
    core, (halo, _, count) = _measure_ring(z, 0, 1.5)[0], _measure_ring(z, 4, 9)
    out[6], out[7], out[8] = 3 * core, _measure_ring(z, 2, 4)[0] / (abs(core) + 0.3), halo * np.sqrt(count)
    pixels, products, squares, bright = z.ravel(), np.float32(0), np.float32(1e-9), 0
    for index in range(len(pixels) - SIDE):
        value, beside, below = pixels[index], pixels[index + 1], pixels[index + SIDE]
        value = value if max(abs(value), abs(beside), abs(below)) < _CLIP else np.float32(0)
        products, squares, bright = (
            products + value * (beside + below),
            squares + value * value,
            bright + (pixels[index] > _CLIP),
        )
    top = pixels.argmax()
    out[9], out[10], out[11], out[12] = products / squares / 2, pixels[top], _OFFSETS.ravel()[top], bright / pixel_count


@finite_kernel
def _smooth_image(z: np.ndarray, smooth: np.ndarray) -> None:
    """By a binomial kernel, scaled so that white noise stays about 1."""
    for y in range(1, SIDE - 1):
        for x in range(1, SIDE - 1):
            corners = z[y - 1, x - 1] + z[y - 1, x + 1] + z[y + 1, x - 1] + z[y + 1, x + 1]
            edges = z[y - 1, x] + z[y + 1, x] + z[y, x - 1] + z[y, x + 1]
            smooth[y, x] = (corners + np.float32(2) * edges + np.float32(4) * z[y, x]) * np.float32(1 / 6)


@finite_kernel
def _find_peaks(smooth: np.ndarray, min_height: float) -> tuple[int, float, float, int, int]:
    """Of those away from the centre and of either sign: the count, the nearest, and the highest and its position."""
    count, nearest, highest, row, column = 0, float(SIDE), 0.0, 0, 0
    for y in range(_BOX_RADIUS, SIDE - _BOX_RADIUS):
        for x in range(_BOX_RADIUS, SIDE - _BOX_RADIUS):
            size = abs(smooth[y, x])
            if size > min_height and _OFFSETS[y, x] > 3:
                beside = max(abs(smooth[y - 1, x]), abs(smooth[y + 1, x]), abs(smooth[y, x - 1]), abs(smooth[y, x + 1]))
                if size >= beside:
                    count, nearest = count + 1, min(nearest, _OFFSETS[y, x])
                    if smooth[y, x] > highest:
                        highest, row, column = smooth[y, x], y, x
    return count, nearest, highest, row, column


@finite_kernel
def _measure_dipole(z: np.ndarray, out: np.ndarray) -> None:
    light, moments, high, low, turned, squares = np.full(2, 1e-9), np.zeros((2, 2)), 0.0, 0.0, 0.0, 1e-9
    for y in range(-4, 5):
        for x in range(-4, 5):
            value = z[CENTRE + y, CENTRE + x]
            sign, excess = int(value < 0), max(abs(value) - 1.5, 0)
            light[sign] += excess
            moments[sign, 0], moments[sign, 1] = moments[sign, 0] + excess * y, moments[sign, 1] + excess * x
            high, low = max(high, value), min(low, value)
            turned, squares = turned + (value - z[CENTRE - y, CENTRE - x]) ** 2 / 2 - 1, squares + value**2
    separation = moments[0] / light[0] - moments[1] / light[1]
    out[0], out[1] = -low / (high + 0.1), light[1] / light.sum()
    out[2], out[3] = np.hypot(separation[0], separation[1]) * light.min() / light.sum(), turned / (squares + 1)
    out[4] = np.sqrt(_measure_ring(z, 3, 9)[1])


@finite_kernel
def _measure_lines(z: np.ndarray, smooth: np.ndarray, side: int, out: np.ndarray) -> None:
    """Pixels are clipped, so that one star makes no line."""
    blocks, rows, columns = np.zeros((9, 9), np.float32), np.zeros(SIDE, np.float32), np.zeros(SIDE, np.float32)
    for y in range(SIDE):
        for x in range(SIDE):
            value = min(max(z[y, x], np.float32(-_CLIP)), np.float32(_CLIP))
            rows[y] += value
            columns[x] += value
            blocks[y // 7, x // 7] += value
    out[0], out[1], out[2], out[3] = blocks.std() / 7 * SIDE / side, -1e9, -1e9, 0
    steps = max(1, min(side // 2 - 4, _LINES.shape[1]))
    for angle in range(_ANGLES):
        ahead = behind = 0.0
        for step in range(steps):
            y, x = _LINES[angle, step, 0], _LINES[angle, step, 1]
            ahead += min(max(smooth[CENTRE + y, CENTRE + x], -5), 5)
            behind += min(max(smooth[CENTRE - y, CENTRE - x], -5), 5)
        if (ahead + behind) / np.sqrt(4 * steps) > out[1]:
            out[1], out[3] = (ahead + behind) / np.sqrt(4 * steps), 45 - abs(180 * angle / _ANGLES % 90 - 45)
        out[2] = max(out[2], min(ahead, behind) / np.sqrt(2 * steps))
    strengths = np.maximum(np.abs(rows), np.abs(columns)) / np.sqrt(side)
    out[4], out[5] = strengths[CENTRE - 2 : CENTRE + 3].max(), strengths.max()


@kernel
def _measure_mask(image: np.ndarray, side: int) -> tuple[float, np.float32]:
    """Return their fraction, and the distance to the nearest."""
    count, nearest, low = 0, np.float32(SIDE), CENTRE - side // 2
    for y in range(low, low + side):
        for x in range(low, low + side):
            if not abs(image[y, x]) < 1e30:
                count, nearest = count + 1, min(nearest, _OFFSETS[y, x])
    return count / side**2, nearest


@kernel
def compute_stamp_features(images: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Compute the features of detections. The difference image of a source that has faded is negated, as ZTF does.

    Parameters
    ----------
    images : float32 array (detections, 3, SIDE, SIDE)
        In the order of PLANES, with NaN for masked pixels.
    sides : int array
        The side of the central square that was observed, in pixels.

    Returns
    -------
    float32 array (detections, len(NAMES))
        The features of a missing image are NaN.
    """
    features = np.full((len(images), _FEATURE_COUNT), np.nan, np.float32)
    z, smooth = np.empty((3, SIDE, SIDE), np.float32), np.zeros((SIDE, SIDE), np.float32)
    noise, pixel_counts = np.empty(3), np.empty(3, np.int64)
    for detection in range(len(images)):
        feature_row, side, out = features[detection], sides[detection], features[detection, 3 * _PLANE_FEATURE_COUNT :]
        for plane in range(3):
            noise[plane], pixel_counts[plane] = _standardize_image(images[detection, plane], side, z[plane])
            if plane == 2 and _measure_ring(z[plane], 0, 1.5)[0] < 0:
                z[plane] *= np.float32(-1)
            if pixel_counts[plane]:
                _measure_plane(z[plane], pixel_counts[plane], feature_row[plane * _PLANE_FEATURE_COUNT :])
        out[0], out[1] = _measure_mask(images[detection, 2 if pixel_counts[2] else 0], side)
        if pixel_counts[0]:
            out[2] = (z[0] > max(0.97 * feature_row[10], 50)).sum()
            _smooth_image(z[0], smooth)
            _, _, highest, row, column = _find_peaks(smooth, 6)
            if highest:
                out[3], residuals = _fit_source(z[0], row, column)[1], z[2, row - 2 : row + 3, column - 2 : column + 3]
                out[23] = np.sqrt((residuals**2).mean()) / highest if pixel_counts[2] else np.nan
        science, reference, difference = (
            feature_row[6] * noise[0],
            feature_row[_PLANE_FEATURE_COUNT + 6] * noise[1],
            feature_row[2 * _PLANE_FEATURE_COUNT + 6],
        )
        out[4], out[5] = (
            feature_row[2 * _PLANE_FEATURE_COUNT + 1] / out[3],
            (science - reference) / (abs(science) + abs(reference) + noise[0]),
        )
        out[6] = feature_row[6] / (abs(feature_row[6]) + difference + 1e-9)
        if pixel_counts[2]:
            _measure_dipole(z[2], out[7:])
            _smooth_image(z[2], smooth)
            count, nearest, highest, _, _ = _find_peaks(smooth, 4)
            out[12], out[13], out[15] = (z[2] < -_CLIP).sum() / pixel_counts[2], count, nearest
            out[14] = highest / (abs(smooth[CENTRE, CENTRE]) + 1)
            _measure_lines(z[2], smooth, side, out[16:])
            out[22] = _find_ring_maximum(smooth, 4, 15) / (abs(smooth[CENTRE, CENTRE]) + 1)
    return features
