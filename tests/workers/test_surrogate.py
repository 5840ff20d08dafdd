"""Holds the tensor core to stock BoTorch, and the shift to its defining properties.

It needs only torch, GPyTorch, BoTorch and pytest, so it also runs on a bare GPU machine, with --noconftest.
"""

import math

import pytest
import torch
from botorch.acquisition import LogExpectedImprovement, qLogExpectedImprovement
from botorch.acquisition.multi_objective import ExpectedHypervolumeImprovement
from botorch.models import ModelListGP, SingleTaskGP
from botorch.sampling import SobolQMCNormalSampler
from botorch.utils.multi_objective.box_decompositions import DominatedPartitioning, FastNondominatedPartitioning
from gpytorch.kernels import RQKernel, ScaleKernel
from gpytorch.mlls import ExactMarginalLogLikelihood
from torch.testing import assert_close

from labtide_workers.surrogate.acquisition import Acquisition
from labtide_workers.surrogate.bfgs import minimize
from labtide_workers.surrogate.botorch_model import ShiftedGP
from labtide_workers.surrogate.boxes import Boxes
from labtide_workers.surrogate.fit import JITTER, Factorised, Observations, fit
from labtide_workers.surrogate.normal import log_excess, log_excess_of_nearness
from labtide_workers.surrogate.posterior import Posterior, Regions
from labtide_workers.surrogate.rays import Rays

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
LENGTHSCALES, SIGNAL, NOISE, MEAN = [0.4, 0.7, 1.3], 1.7, 0.02, 0.3


@pytest.fixture(autouse=True, params=["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, NO_GPU])])
def _device(request):
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    with torch.device(request.param):
        yield
    torch.set_default_dtype(torch.float32)


def observations(outputs=1, count=12, padding=4):
    """The same points for each output. The padding holds junk, which must not matter."""
    x = torch.rand(count + padding, 3)
    y = torch.stack([torch.sin((4 - 7 * k) * x[:, 0] + k) + x[:, 1] * x[:, 2] for k in range(outputs)])
    sources = torch.zeros(outputs, count + padding, 2)
    sources[:, :count, 0] = 1
    groups, prior = torch.eye(3).expand(outputs, 3, 3), torch.tensor([-0.5, 1.0]).expand(outputs, 3, 2)
    return Observations(x.expand(outputs, -1, -1), y, sources, torch.full_like(y, math.nan), groups, prior)


def hyperparameters(outputs=1):
    return torch.tensor([*map(math.log, [*LENGTHSCALES, SIGNAL, NOISE, NOISE]), MEAN, 0]).repeat(outputs, 1)


def posterior_of(data):
    return Posterior.of(Factorised(data, hyperparameters(len(data.outcomes))))


def stock(data, output=0):
    real = data.present[output] > 0
    x, y = data.features[output, real], data.outcomes[output, real, None]
    kernel = ScaleKernel(RQKernel(ard_num_dims=3))
    kernel.base_kernel.alpha = 1.0
    model = SingleTaskGP(x, y, torch.full_like(y, NOISE + JITTER), covar_module=kernel, outcome_transform=None)
    kernel.base_kernel.lengthscale, kernel.outputscale, model.mean_module.constant = (
        torch.tensor(LENGTHSCALES) / 2**0.5,  # GPyTorch has 1 + r² / 2
        SIGNAL,
        MEAN,
    )
    return model.eval()


def regions(*confidences, outputs=1, matched=False):
    grid = 0.5 + 0.3 * torch.rand(1, 10 * len(confidences), 3)
    weights = torch.block_diag(*(torch.rand(10, 1).softmax(0) for _ in confidences))[None]
    confidence = torch.tensor([confidences]).expand(outputs, -1)
    return Regions(
        grid.expand(outputs, -1, -1), weights.expand(outputs, -1, -1), confidence, torch.full((outputs,), matched)
    )


def single(posterior, best=1.0):
    return Acquisition(posterior, Boxes.above(torch.tensor([[best]])), (False,))


def after(acquisition, pending, samples):
    uniform = torch.quasirandom.SobolEngine(len(pending) * acquisition.outputs, scramble=True, seed=1)
    with torch.device("cpu"):
        draws = torch.special.ndtri(uniform.draw(samples, dtype=torch.float64)).T
    draws = draws.to(pending.device).reshape(1, len(pending), -1, samples).transpose(1, 2)
    return acquisition.after(pending[None], draws, torch.ones(1, len(pending), dtype=torch.bool))


def test_the_posterior_is_that_of_single_task_gp():
    data, points = observations(), torch.rand(1, 7, 3)
    mean, covariance = posterior_of(data).joint(points)
    expected = stock(data).posterior(points[0]).distribution
    assert_close(mean[0, :, 0], expected.mean)
    assert_close(covariance[0], expected.covariance_matrix)


def test_the_likelihood_is_that_of_gpytorch():
    data = observations()
    model = stock(data).train()
    expected = ExactMarginalLogLikelihood(model.likelihood, model)(model(*model.train_inputs), model.train_targets) * 12
    assert_close(-Factorised(data, hyperparameters()).loss()[0][0] - 6 * math.log(2 * math.pi), expected.detach())


def test_the_likelihoods_gradient_matches_finite_differences():
    data = observations()
    data.sources[0, 8:12] = torch.tensor([0.0, 1.0])
    data.known_noise[0, :3] = 0.1
    at, steps = hyperparameters(), 1e-6 * torch.eye(8)
    numeric = [(Factorised(data, at + step).loss()[0] - Factorised(data, at - step).loss()[0]) / 2e-6 for step in steps]
    assert_close(Factorised(data, at).loss()[1][0], torch.cat(numeric), atol=1e-6, rtol=1e-5)


def test_the_fit_finds_the_parameter_that_matters():
    data = observations(count=40)
    data.outcomes[0] = torch.sin(8 * data.features[0, :, 1])
    fitted = fit(data, torch.full((1, 8), math.nan))[0]
    assert fitted[1] + 1.5 < min(fitted[0], fitted[2])
    assert fitted[4] < math.log(0.01)


def test_bfgs_solves_each_problem_inside_its_own_box():
    centres, scales = torch.tensor([[0.3, 0.6], [2.0, 0.5], [-1.0, -1.0]]), torch.tensor([1.0, 50.0])

    def objective(points):
        return (scales * (points - centres) ** 2).sum(-1), 2 * scales * (points - centres)

    start = torch.full((3, 2), 0.9)
    identity = torch.eye(2).repeat(3, 1, 1)
    found, _ = minimize(
        objective,
        start,
        (0 * start, 0 * start + 1),
        lambda _: identity,
        longest_step=0.5,
        tolerance=1e-12,
        iterations=50,
    )
    assert_close(found, centres.clamp(0, 1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("best", [-3.0, 1.0, 4.0, 40.0])
def test_one_point_scores_as_log_expected_improvement(best):
    data, points = observations(), torch.rand(1, 50, 3)
    expected = LogExpectedImprovement(stock(data), best_f=torch.tensor(best))(points[0, :, None]).detach()
    assert_close(single(posterior_of(data), best)(points)[0], expected, atol=1e-8, rtol=1e-8 if best < 4 else 1e-5)


@pytest.mark.parametrize("confidence", [0.0, 0.8])
def test_the_greedy_gain_is_the_rise_in_stock_qlogei(confidence):
    data, pending, points = observations(), torch.rand(3, 3), torch.rand(1, 20, 3)
    posterior = posterior_of(data).shifted(regions(confidence))
    with torch.device("cpu"):
        sampler = SobolQMCNormalSampler(torch.Size([2**15]), seed=0)
    qei = qLogExpectedImprovement(ShiftedGP(posterior) if confidence else stock(data), best_f=0.8, sampler=sampler)
    batches = torch.cat([pending.expand(20, 3, 3), points[0, :, None]], 1)
    with torch.no_grad(), torch.device("cpu"):
        qei.tau_max = 1e-6
        expected = qei(batches).exp() - qei(pending[None]).exp()
    gain = after(single(posterior, 0.8), pending, 4096)(points)[0].exp()
    assert expected.max() > 0.05
    assert_close(gain, expected, atol=1e-3, rtol=0.01)


@pytest.mark.parametrize("objectives", [2, 3])
def test_several_objectives_score_as_stock_expected_hypervolume_improvement(objectives):
    data, points = observations(objectives), torch.rand(1, 20, 3)
    results, reference = data.outcomes[:, :12].T, torch.full((objectives,), -1.5)
    boxes = Boxes.above(reference[None]).without(results[None, None])
    model = ModelListGP(*(stock(data, k) for k in range(objectives)))
    ehvi = ExpectedHypervolumeImprovement(model, reference.tolist(), FastNondominatedPartitioning(reference, results))
    gain = Acquisition(posterior_of(data), boxes, (False,) * objectives)(points)[0].exp()
    assert_close(gain, ehvi(points[0, :, None]).detach(), atol=1e-7, rtol=1e-6)


def test_boxes_tile_what_each_draw_leaves_undominated():
    outcomes = torch.rand(1, 4, 9, 3)
    boxes = Boxes.above(torch.zeros(1, 3)).without(outcomes)
    left = ((boxes.upper.clamp_max(1) - boxes.lower).prod(-1) * boxes.real).sum(-1)[0]
    dominated = [DominatedPartitioning(torch.zeros(3), outcomes[0, s]).compute_hypervolume() for s in range(4)]
    assert_close(left, 1 - torch.stack(dominated))


@pytest.mark.parametrize("objectives", [2, 3, 5])
def test_a_rays_box_is_undominated_and_holds_the_point_where_it_passes_the_front(objectives):
    outcomes, directions = torch.rand(1, 2, 30, objectives), torch.rand(1, 2, 50, objectives)
    outcomes[0, 0, 3] = -math.inf
    rays = Rays.above(torch.full((1, objectives), -1.0), torch.zeros(1, objectives), directions)
    lower = rays.without(outcomes[:, :, :20]).without(outcomes[:, :, 20:]).lower
    assert not (outcomes[:, :, None] > lower[..., None, :]).all(-1).any()
    reach = (outcomes[:, :, None] / directions[..., None, :]).amin(-1).amax(-1, keepdim=True)
    assert_close((reach * directions - lower).amin(-1), torch.zeros(1, 2, 50))


@pytest.mark.parametrize("objectives", [2, 3])
def test_rays_never_overstate_the_gain_in_hypervolume_and_lead_to_nearly_the_best(objectives):
    data, points = observations(objectives), torch.rand(1, 300, 3)
    results, reference = data.outcomes[:, :12].T[None, None], torch.full((1, objectives), -1.5)
    exact, sampled = (
        Acquisition(posterior_of(data), gains.without(results), (False,) * objectives)(points)[0].exp()
        for gains in (Boxes.above(reference), Rays.above(reference, reference, torch.rand(1, 1, 128, objectives)))
    )
    assert (sampled <= exact + 1e-12).all()
    assert exact[sampled.argmax()] > 0.9 * exact.max()


@pytest.mark.parametrize(("outputs", "matched"), [(1, (False,)), (3, (False, True))])
def test_the_best_set_is_what_picking_one_after_another_gives(outputs, matched):
    boxes = Boxes.above(torch.full((1, len(matched)), -0.6))
    acquisition = after(Acquisition(posterior_of(observations(outputs)), boxes, matched), torch.rand(2, 3), 8)
    points, draws, bonuses = torch.rand(1, 40, 3), torch.randn(1, outputs, 6, 8), torch.rand(1, 6, 40)
    chosen = acquisition.best_set(points, draws, bonuses)[0].tolist()
    for turn, row in enumerate(chosen):
        gains = acquisition(points)[0] + bonuses[0, turn]
        gains[chosen[:turn]] = -math.inf
        assert row == gains.argmax()
        acquisition = acquisition.after(points[:, [row]], draws[:, :, [turn]], torch.tensor([[True]]))


def test_running_experiments_count_the_same_together_as_in_turn_and_padding_not_at_all():
    in_turn = together = single(posterior_of(observations()))
    running, draws, points = torch.rand(1, 5, 3), torch.randn(1, 1, 5, 8), torch.rand(1, 20, 3)
    real = torch.tensor([[True, True, False, True, False]])
    for turn in (0, 1, 3):
        in_turn = in_turn.after(running[:, [turn]], draws[:, :, [turn]], real[:, [turn]])
    assert_close(together.after(running, draws, real)(points), in_turn(points))


def test_skipping_a_large_projectors_zeros_changes_nothing(monkeypatch):
    def evaluated():
        torch.manual_seed(0)
        acquisition = single(posterior_of(observations(count=40)).shifted(regions(0.7)))
        return after(acquisition, torch.rand(9, 3), 8).with_gradient(torch.rand(1, 5, 3))

    whole = evaluated()
    monkeypatch.setattr("labtide_workers.surrogate.posterior._BLOCK", 7)
    assert_close(evaluated(), whole)


def test_a_limit_multiplies_the_gain_by_its_probability():
    data, points = observations(2), torch.rand(1, 20, 3)
    limit = stock(data, 1).posterior(points[0])
    chance = torch.special.log_ndtr(limit.mean / limit.variance.sqrt())[:, 0]
    expected = LogExpectedImprovement(stock(data), best_f=torch.tensor(1.0))(points[0, :, None]) + chance
    assert_close(single(posterior_of(data))(points)[0], expected.detach())


def test_the_gain_in_nearness_matches_quadrature():
    mean, level, noise = (
        torch.tensor([0.0, 1.5, -4.0]),
        torch.tensor([-0.1, -2.0, -1.0]),
        torch.linspace(-12, 12, 480001),
    )
    gains = (-(mean[:, None] + noise).abs() - level[:, None]).clamp_min(0) * (-0.5 * noise**2).exp()
    expected = torch.trapezoid(gains, noise) / math.sqrt(2 * math.pi)
    assert_close(log_excess_of_nearness(mean, level).exp(), expected, atol=0, rtol=1e-5)


def test_log_excess_has_the_right_slope_far_into_the_tail():
    z = torch.tensor([-1e4, -45.0, -29.0, -3.0, 0.0, 50.0], requires_grad=True)
    assert torch.autograd.gradcheck(log_excess, z, eps=1e-4, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("outputs", "matched"), [(1, (False,)), (1, (True,)), (3, (False, True))])
def test_the_acquisitions_gradient_matches_finite_differences(outputs, matched):
    posterior = posterior_of(observations(outputs)).shifted(regions(0.7, outputs=outputs))
    acquisition = Acquisition(posterior, Boxes.above(torch.full((1, len(matched)), -0.6)), matched)
    acquisition, points = after(acquisition, torch.rand(2, 3), 8), torch.rand(1, 5, 3)
    numeric = torch.stack(
        [(acquisition(points + step) - acquisition(points - step)) / 2e-6 for step in 1e-6 * torch.eye(3)], -1
    )
    assert_close(acquisition.with_gradient(points)[1], numeric, atol=1e-4, rtol=1e-4)


def test_polishing_reaches_the_top_of_a_dense_search_and_moves_only_what_it_may():
    acquisition, dense = single(posterior_of(observations())), torch.rand(1, 100_000, 3)
    dense[..., 2] = 0.5
    starts = dense[:, acquisition(dense[:, :512])[0].topk(4).indices]
    points, values = acquisition.polish(starts, torch.tensor([[True, True, False]]), steps=20)
    assert values.max() >= acquisition(dense).max() - 2e-3
    assert (points[..., 2] == 0.5).all()
    assert ((points >= 0) & (points <= 1)).all()


def test_the_shift_lifts_the_regions_average_by_c_of_its_own_deviations():
    posterior, advice = posterior_of(observations()), regions(0.6)
    weights = advice.weights[0, :, 0]
    mean, covariance = posterior.joint(advice.grid)
    shifted_mean, shifted_covariance = posterior.shifted(advice).joint(advice.grid)
    assert_close(weights @ (shifted_mean - mean)[0, :, 0], 0.6 * (weights @ covariance[0] @ weights).sqrt())
    assert_close(shifted_covariance, covariance)


@pytest.mark.parametrize(("confidences", "most"), [((0.0,), 0.0), ((0.6,), 0.6), ((0.9, 0.9, 0.9), 1.0)])
def test_no_mean_moves_further_than_c_deviations(confidences, most):
    posterior, points = posterior_of(observations()), torch.rand(1, 2000, 3)
    mean, deviation = posterior.moments(points)
    push = (posterior.shifted(regions(*confidences)).moments(points)[0] - mean).abs() / deviation
    assert 0.8 * most <= push.max() <= most + 1e-9


def test_the_shift_is_the_mean_of_importance_weighted_samples():
    posterior, advice = posterior_of(observations()), regions(0.7)
    points = torch.cat([advice.grid, torch.rand(1, 5, 3)], 1)
    mean, covariance = (tensor.squeeze() for tensor in posterior.joint(points))
    samples = mean + torch.randn(400_000, 15) @ torch.linalg.cholesky(covariance + 1e-12 * torch.eye(15)).T
    weights = advice.weights[0, :, 0]
    tilt = 0.7 / (weights @ covariance[:10, :10] @ weights).sqrt() * (samples[:, :10] @ weights)
    shifted = posterior.shifted(advice).joint(points)[0].squeeze()
    assert (shifted - mean).max() > 0.1
    assert_close(shifted, tilt.softmax(0) @ samples, atol=6e-3, rtol=0)


def test_running_experiments_are_drawn_from_the_shifted_posterior():
    advice = regions(0.9)
    shifted = posterior_of(observations()).shifted(advice)
    conditioned = after(single(shifted), advice.grid[0, :2], 4096).posterior
    assert_close(
        conditioned.moments(advice.grid)[0].mean(-1, keepdim=True), shifted.joint(advice.grid)[0], atol=1e-3, rtol=0
    )
    assert conditioned.moments(advice.grid[:, :2])[1].max() < 1e-3


@pytest.mark.parametrize("offset", [-3.0, -0.75, 3.0])
def test_a_matched_objective_is_shifted_towards_its_target_and_not_past_it(offset):
    data, advice = observations(), regions(0.9, matched=True)
    data.outcomes.add_(offset)
    posterior = posterior_of(data)
    before, later = (
        float(p.joint(advice.grid)[0].squeeze() @ advice.weights[0, :, 0])
        for p in (posterior, posterior.shifted(advice))
    )
    assert abs(later) < abs(before)
    assert later * before >= -1e-12


def test_a_region_without_variance_is_skipped():
    posterior, advice, points = posterior_of(observations()), regions(0.9), torch.rand(1, 5, 3)
    advice.weights.zero_()
    assert_close(posterior.shifted(advice).joint(points), posterior.joint(points))


def test_one_gps_failure_stays_its_own():
    data, start = observations(2), torch.full((2, 8), math.nan)
    healthy = fit(data, start)
    data.outcomes[1, 0] = math.nan
    assert_close(fit(Observations(*(getattr(data, name) for name in data.__dataclass_fields__)), start)[0], healthy[0])
