"""What a user looks at: report.html, samples.png and the figures of `show`.

`pictures` and `charts` make panels, `figure` draws them with Matplotlib, and `page` ends a run.
`sweep` averages several runs over their seeds, and `sweep_figure` lays out their figure.
"""
