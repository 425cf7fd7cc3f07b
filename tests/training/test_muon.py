import torch

from crowdtally.training.muon import Muon, orthogonalize_matrices


def test_each_matrix_of_a_batch_gets_singular_values_near_one():
    matrices = torch.randn(3, 40, 16, generator=torch.Generator().manual_seed(0)) * torch.tensor(
        [[[1e-3]], [[1]], [[99]]]
    )
    singular_values = torch.linalg.svdvals(orthogonalize_matrices(matrices))
    assert 0.6 < singular_values.min() < singular_values.max() < 1.25


def test_a_matrix_takes_the_same_steps_alone_and_beside_another_of_its_shape():
    def train_last_matrix(learning_rates):
        parameters = [torch.nn.Parameter(torch.ones(8, 8, 3, 3)) for _ in learning_rates]
        groups = zip(parameters, learning_rates, strict=True)
        optimizer = Muon([{"params": [parameter], "lr": rate, "uses_muon": True} for parameter, rate in groups])
        for step in range(3):
            for index, parameter in enumerate(reversed(parameters)):
                parameter.grad = torch.randn(8, 8, 3, 3, generator=torch.Generator().manual_seed(10 * index + step))
            optimizer.step()
        return parameters[-1].detach()

    alone = train_last_matrix([0.01])
    assert (alone - 1).abs().mean() > 1e-3
    torch.testing.assert_close(train_last_matrix([0.5, 0.01]), alone)
