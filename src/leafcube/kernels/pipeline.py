"""Numba's compiler, less the work that kernels do not need. It takes about half the time.

Numba must handle any function. A kernel counts no references, has no array expressions, and is
mostly arithmetic on single elements. These classes are not Numba's public interface, so whatever
fails here is compiled again in the usual way, which also words the error.
"""

# mypy: allow-untyped-calls, disable-error-code="attr-defined, untyped-decorator"

import functools
import operator
from collections import Counter
from types import CodeType
from typing import Any

from llvmlite import binding as llvm
from numba.core import (
    cgutils,
    codegen,
    compiler,
    config,
    ir,
    lowering,
    typed_passes,
    types,
    untyped_passes,
)
from numba.core.compiler_machinery import register_pass
from numba.core.ir_utils import build_definitions
from numba.core.ssa import reconstruct_ssa
from numba.core.typing.templates import AbstractTemplate
from numba.cpython.builtins import do_minmax
from numba.extending import lower_builtin

PIPELINE = "leafcube"
_SCALARS = types.Number, types.Boolean


def _extreme(comparison: Any) -> Any:
    """Return the type of a ``min`` or ``max`` of scalars. Numba's own compiles for each mix."""

    class Template(AbstractTemplate):
        key = f"leafcube.{comparison.__name__}"

        def generic(self, args: Any, keywords: Any) -> Any:
            kinds = args if len(args) > 1 else args[0]
            is_scalars = not keywords and all(isinstance(kind, _SCALARS) for kind in kinds)
            return self.context.unify_types(*kinds)(*args) if is_scalars else None

    @lower_builtin(Template.key, types.VarArg(types.Any))
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kinds = signature.args if len(args) > 1 else signature.args[0]
        values = args if len(args) > 1 else cgutils.unpack_tuple(builder, args[0])
        return do_minmax(context, builder, kinds, values, comparison)

    return types.Function(Template)


_EXTREMES = {id(min): _extreme(operator.lt), id(max): _extreme(operator.gt)}


@functools.cache
class _Typing:
    """Numba's typing context, with a memory. It tries dozens of overloads for each ``+``."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._operators: dict[Any, Any] = {}
        self._signatures: dict[tuple[Any, ...], Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_value_type(self, value: Any) -> Any:
        if getattr(value, "__module__", None) != operator.add.__module__:
            return _EXTREMES.get(id(value)) or self._context.resolve_value_type(value)
        if value not in self._operators:
            self._operators[value] = self._context.resolve_value_type(value)
        return self._operators[value]

    def resolve_function_type(self, function: Any, args: Any, keywords: Any) -> Any:
        if keywords or not isinstance(function, types.Function | types.NumberClass):
            return self._context.resolve_function_type(function, args, keywords)
        if all(isinstance(kind, (*_SCALARS, types.Array)) for kind in args):
            args = tuple(map(types.unliteral, args))
        if (found := self._signatures.get(key := (function, *args))) is None:
            found = self._signatures[key] = self._context.resolve_function_type(function, args, {})
        return found

    def resolve_setitem(self, *args: Any) -> Any:
        return self.resolve_function_type(self.resolve_value_type(operator.setitem), args, {})


def _assigned(block: Any) -> list[str]:
    return [statement.target.name for statement in block.find_insts(ir.Assign)]


class _Lower(lowering.Lower):
    """Writes the same operations in fewer LLVM instructions, each of which is slow to make."""

    def init(self) -> None:
        super().init()
        # What the first block alone assigns, such as an argument, needs no place on the stack.
        counts = Counter(name for block in self.blocks.values() for name in _assigned(block))
        first = _assigned(self.blocks[self.firstblk])
        self._singly_assigned_vars.update(name for name in first if counts[name] == 1)

    def alloca_lltype(self, name: str, lltype: Any, datamodel: Any = None) -> Any:
        return cgutils.alloca_once(self.builder, lltype, name=name)

    def lower_block(self, block: Any) -> None:
        self.pre_block(block)
        for statement in block.body:
            self.loc = statement.loc
            self.lower_inst(statement)
        self.post_block(block)

    def _apply(self, operation: Any, signature: Any, *variables: Any) -> Any:
        typing = _Typing(self.context.typing_context)
        function = typing.resolve_value_type(operation)
        exact = typing.resolve_function_type(function, signature.args, {})
        values = list(map(self._cast_var, variables, signature.args))
        return self.context.get_function(function, exact)(self.builder, values)

    def _power(self, base: Any, exponent: int) -> Any:
        """Square and multiply in Numba's own order, for which it would compile a function."""
        product = base.type(1.0)
        while exponent:
            product = self.builder.fmul(product, base) if exponent & 1 else product
            base, exponent = self.builder.fmul(base, base), exponent >> 1
        return product

    def lower_binop(self, resty: Any, expr: Any, op: Any) -> Any:
        signature, exponent = self.fndesc.calltypes[expr], expr.static_rhs
        is_whole = type(exponent) is int and 0 <= exponent <= 64
        if op is operator.pow and is_whole and self.typeof(expr.lhs.name) == types.float64:
            result = self._power(self.loadvar(expr.lhs.name), exponent)
        elif exponent is ir.UNDEFINED:
            result = self._apply(op, signature, expr.lhs, expr.rhs)
        else:
            return super().lower_binop(resty, expr, op)
        return self.context.cast(self.builder, result, signature.return_type, resty)

    def _element(self, signature: Any, array: Any, index: Any) -> Any:
        """Return the address of one element of a C-ordered array; None for any other indexing."""
        (kind, index_kind, *_), builder, context = signature.args, self.builder, self.context
        is_tuple = isinstance(index_kind, types.BaseTuple)
        axes = tuple(index_kind) if is_tuple else (index_kind,)
        is_plain = type(kind) is types.Array and kind.layout == "C" and kind.aligned
        is_one = is_plain and len(axes) == kind.ndim > 0
        if context.enable_boundscheck or not (
            is_one and all(a in types.integer_domain for a in axes)
        ):
            return None
        array, index = self._cast_var(array, kind), self._cast_var(index, index_kind)
        field, place = context.data_model_manager[kind].get_field_position, None
        for number, axis in enumerate(axes):
            size = builder.extract_value(array, [field("shape"), number])
            at = builder.extract_value(index, number) if is_tuple else index
            at = context.cast(builder, at, axis, types.intp if axis.signed else types.uintp)
            if axis.signed:
                is_negative = builder.icmp_signed("<", at, at.type(0))
                at = builder.select(is_negative, builder.add(at, size), at)
            place = at if place is None else builder.add(builder.mul(place, size), at)
        return builder.gep(builder.extract_value(array, field("data")), [place])

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        if (address := self._element(signature, value, index)) is None:
            result = self._apply(operator.getitem, signature, value, index)
        else:
            result = self.context.unpack_value(self.builder, signature.args[0].dtype, address)
        return self.context.cast(self.builder, result, signature.return_type, resty)

    def lower_setitem(self, target_var: Any, index_var: Any, value_var: Any, signature: Any) -> Any:
        if (address := self._element(signature, target_var, index_var)) is None:
            return super().lower_setitem(target_var, index_var, value_var, signature)
        array, _, kind = signature.args
        value = self.context.cast(self.builder, self._cast_var(value_var, kind), kind, array.dtype)
        return self.context.pack_value(self.builder, array.dtype, value, address)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "leafcube_lowering"
    lowering_class = _Lower


@register_pass(mutates_CFG=True, analysis_only=False)
class _AddPhis(untyped_passes.ReconstructSSA):
    """Like the next pass, it leaves out variables' lifetimes, which only reference counts need."""

    _name = "leafcube_add_phis"

    def run_pass(self, state: Any) -> bool:
        state.func_ir = reconstruct_ssa(state.func_ir)
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _StripPhis(typed_passes.PreLowerStripPhis):
    _name = "leafcube_strip_phis"

    def run_pass(self, state: Any) -> bool:
        state.func_ir = self._strip_phi_nodes(state.func_ir)
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        return True


class _Library(codegen.JITCodeLibrary):
    """LLVM optimises a kernel once. Numba's two earlier rounds are there to prune references."""

    unrolls = True

    def add_ir_module(self, ir_module: Any) -> None:
        if ir_module.name == "wrapper":  # it only unpacks Python's arguments
            for function in (each for each in ir_module.functions if each.blocks):
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(ir_module)

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        tuning = llvm.create_pipeline_tuning_options(speed_level=int(config.OPT))
        tuning.loop_vectorization = config.LOOP_VECTORIZE
        tuning.slp_vectorization = config.SLP_VECTORIZE
        tuning.loop_unrolling = self.unrolls
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class _HelperLibrary(_Library):
    """A private helper is optimised, and made into machine code, only within its callers."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Lean(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        state = self.state
        state.typingctx, library = _Typing(state.typingctx), _Library
        # Numba has just refreshed the context, and would do so again at each constant index.
        state.targetctx.refresh = lambda: None
        if state.flags.no_cpython_wrapper:
            # Numba wants some built-in function of its own as the helper's key, and never calls it.
            state.targetctx.get_executable = lambda library, *_: library.__sizeof__
            library = _HelperLibrary
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.unrolls = getattr(state.func_id.func, "unrolls", True)
        state.library.enable_object_caching()
        # These fuse array expressions, release references, keep notes and paste nested functions.
        idle = {
            typed_passes.NopythonRewrites,
            typed_passes.IRLegalization,
            typed_passes.AnnotateTypes,
        }
        if not any(isinstance(constant, CodeType) for constant in state.func_id.code.co_consts):
            idle |= {untyped_passes.IRProcessing, untyped_passes.InlineClosureLikes}
        own = {step.__base__: step for step in (_AddPhis, _StripPhis, _Lowering)}
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(state, PIPELINE)
        pipeline.passes = [
            (own.get(step, step), description)
            for step, description in pipeline.passes
            if step not in idle
        ]
        pipeline.finalize()
        return [pipeline]


class Compiler(compiler.Compiler):
    """The ``pipeline_class`` of every kernel."""

    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self._lean = functools.partial(_Lean, *args, **keywords)

    def compile_extra(self, func: Any) -> Any:
        try:
            return self._lean().compile_extra(func)
        except Exception:
            return super().compile_extra(func)

    # CPython maps and unmaps 16 KiB of stack each time that calls cross into it, as the compiler's
    # do all the time. A frame this large brings one piece with room for them all.
    compile_extra.__code__ = compile_extra.__code__.replace(co_stacksize=2**15)
