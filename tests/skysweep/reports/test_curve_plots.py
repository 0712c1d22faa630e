import numpy as np

from skysweep.lightcurves.loader import read_curves
from skysweep.reports.curve_plots import PanelCache, draw_curve
from skysweep.reports.sections import render_png


def test_reused_figure_keeps_no_previous_content(variables):
    curves = read_curves(variables, np.arange(2))

    def render_curve(panels, object_index, as_flux):
        figure, (unfolded, folded) = panels.get_cleared_figure(2)
        draw_curve(unfolded, curves, object_index, as_flux=as_flux)
        draw_curve(folded, curves, object_index, period=0.5)
        folded.set(xlim=(0.5, 0.6 + object_index))
        return render_png(figure)

    reused = PanelCache()
    assert render_curve(reused, 0, False) != render_curve(reused, 1, True) == render_curve(PanelCache(), 1, True)
