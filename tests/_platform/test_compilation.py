import jax
import numpy as np

from rdbench_jax._platform import compilation


def test_quick_compilation_leaves_a_seeds_first_weights_as_they_are():
    def draw(key):
        return jax.nn.initializers.lecun_normal()(key, (300, 100))

    optimized = jax.jit(draw, compiler_options={"xla_backend_optimization_level": 3})
    key = jax.random.key(0)
    np.testing.assert_array_equal(compilation.quick_jit(draw)(key), optimized(key))


def test_it_nests_and_does_without_an_option_that_xla_has_dropped(monkeypatch):
    monkeypatch.setitem(compilation._QUICK, "xla_cpu_no_such_option", True)
    square = compilation.quick_jit(lambda x: x * x)
    assert square(3.0) == 9
    assert jax.jit(jax.grad(square))(3.0) == 6
