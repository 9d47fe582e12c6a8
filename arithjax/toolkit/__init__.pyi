from .statistics import ANY as ANY, POSITIVE as POSITIVE, SHARE as SHARE, SIGNED_SHARE as SIGNED_SHARE, Limits as Limits
from .features import Contrast as Contrast, choose_features as choose_features
from .heads import Heads as Heads, OfHeads as OfHeads
from .options import AtPlace as AtPlace, AtSite as AtSite, OfVectors as OfVectors, OnProblems as OnProblems, WithContrast as WithContrast, WithFeatures as WithFeatures, WithSize as WithSize, option as option, Unchecked as Unchecked
from .plots import BANDS as BANDS, BLUE as BLUE, GREEN as GREEN, GREY as GREY, INDIGO as INDIGO, OLIVE as OLIVE, ORANGE as ORANGE, PURPLE as PURPLE, SKY as SKY, VERMILION as VERMILION, EACH_SEED as EACH_SEED, Axes as Axes, LineStyle as LineStyle, MakePanels as MakePanels, Panel as Panel, against as against, curve as curve, draw_panel as draw_panel, draw_panels as draw_panels, heat_map as heat_map, last_step as last_step, nth_line as nth_line, points as points, seed_lines as seed_lines, select as select, share_axis as share_axis, step_axis as step_axis, token_ticks as token_ticks, with_parts as with_parts
from .samples import Samples as Samples, answer_input as answer_input, shuffled_by_content as shuffled_by_content
from .seeds import Record as Record, each_seed as each_seed, in_parallel as in_parallel, records as records
from .sites import choose_site as choose_site, every_layer as every_layer, has_encoder as has_encoder, head_axis as head_axis, last_layer as last_layer, named as named, position_axis as position_axis
from .stacks import OutputStack as OutputStack
from .statistics import FEWEST_SEEDS_FOR_CORRELATION as FEWEST_SEEDS_FOR_CORRELATION, clopper_pearson as clopper_pearson, correlation as correlation, estimate as estimate
from .style import legend_below as legend_below, new_figure as new_figure, plain_log_ticks as plain_log_ticks
from .tables import grouping_for as grouping_for, interval as interval
