import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

# Every public name. The operators' functions in c2jax.ops are held to docs/operators.md by tests/ops/test_table.py.
PUBLIC = {
    "c2jax": """
        BlobError DeviceError Error FormatError Model OperatorError Workspace as_function as_step check_gradients
        compare debug
        export_onnx gradients load_blobs load_model load_net operator ops plan run save_blobs train use_compile_cache
    """,
    "c2jax.training": "AUC DivergedError Metric Training load_checkpoint train",
    "c2jax.layers": """
        Buffer ImportedModel InstantiationContext LayerError LayerModelHelper ModelLayer Tags generate_eval_net
        generate_predict_net generate_training_nets generate_training_nets_forward_only get_layer_class sparse_step
    """,
    "c2jax.compat": "commit install snapshot",
    "c2jax.build": """
        BlobReference BuildError CreateOperator DeviceOption DeviceScope ExtractPredictorNet GradientClipping
        GradientSlice ModelHelper NameScope Net ParameterSharing UnknownArgumentWarning brew optimizer regularizers
        schema
    """,
    "c2jax.build.brew": """
        accuracy add_weight_decay arg_min arg_scope average_pool batch_mat_mul concat cond conv conv_nd conv_transpose
        db_input depth_concat dropout elementwise_linear fc fc_decomp fused_8bit_rowwise_quantized_to_float group_conv
        group_conv_deprecated helper image_input instance_norm iter layer_norm loop lrn mat_mul max_pool
        max_pool_with_index moments_with_running_stats packed_fc prelu reduce_sum relu softmax
        sparse_lengths_sum_4bit_rowwise_sparse spatial_bn spatial_gn sub sum tanh transpose video_input
    """,
    "c2jax.build.clipping": "GradientClipping NetModifier",
    "c2jax.build.cnn": "CNNModelHelper",
    "c2jax.build.context": "DefaultManaged Managed",
    "c2jax.build.control": """
        BoolNet CombineConditions Do DoParallel DoUntil DoWhile For GetConditionBlobFromNet If IfNot
        MergeConditionNets NotNet Switch SwitchNot Until While
    """,
    "c2jax.build.initializers": """
        ExternalInitializer Initializer PseudoFP16Initializer ReversePseudoFP16Initializer update_initializer
    """,
    "c2jax.build.model_helper": "ExtractPredictorNet ModelHelper",
    "c2jax.build.modifiers": """
        DEFAULT_OPTIM NormalizerContext OptimizerContext RegularizerContext UseNormalizer UseOptimizer UseRegularizer
    """,
    "c2jax.build.net_builder": "NetBuilder Operations ops",
    "c2jax.build.optimizer": """
        AdadeltaOptimizer AdagradOptimizer AdamOptimizer DecayAdagradOptimizer FP16SgdOptimizer FtrlOptimizer
        GFtrlOptimizer MultiPrecisionSgdOptimizer Optimizer RmsPropOptimizer SgdOptimizer StormOptimizer
        WngradOptimizer YellowFinOptimizer add_weight_decay build_adadelta build_adagrad build_adam
        build_decay_adagrad build_fp16_sgd build_ftrl build_gftrl build_multi_precision_sgd build_rms_prop build_sgd
        build_storm build_wngrad build_yellowfin
    """,
    "c2jax.build.parameters": "ParameterInfo ParameterSharing ParameterTags",
    "c2jax.build.regularizers": """
        BoundedGradientProjection ConstantNorm ElasticNet ElasticNetL1NormTrimmed GroupL1Norm L0ApproxNorm L1Norm
        L1NormTrimmed L2Norm LogBarrier LpNorm MaxNorm RegularizationBy Regularizer SparseL1Norm SparseL2Norm
        SparseLpNorm
    """,
    "c2jax.build.schema": """
        ConstRecord FIELD_SEPARATOR FeatureSpec Field InitEmptyRecord List ListWithEvicted Map MapWithEvicted Metadata
        NamedTuple NewRecord RawTuple Scalar SchemaError Struct Tuple as_record attach_metadata_to_scalars
        data_type_for_dtype dtype_for_core_type equal_schemas from_blob_list from_column_list from_dtype
        is_schema_subset schema_check
    """,
    "c2jax.build.task": """
        Cluster Node SetupNets Task TaskGroup TaskOutput TaskOutputList WorkspaceType add_setup_steps final_output
        get_setup_nets
    """,
}
CAFFE2_MODULES = """
    _import_c_extension attention brew build cached_reader caffe_translator checkpoint cnn context control
    control_ops_grad control_ops_util core crf crf_predict data_parallel_model data_workers dataio dataset
    db_file_reader device_checker dyndep experiment_util functional gradient_checker gru_cell hsm_util
    hypothesis_test_util layer_model_helper layer_model_instantiator layer_test_util layers.layers layers.tags lazy
    lazy_dyndep memonger model_helper modeling.compute_histogram_for_blobs modeling.compute_norm_for_blobs
    modeling.compute_statistics_for_blobs modeling.get_entry_from_blobs modeling.gradient_clipping modeling.initializers
    modeling.net_modifier modeling.parameter_info modeling.parameter_sharing models.resnet models.shufflenet
    modifier_context muji net_builder net_drawer net_printer normalizer normalizer_context onnx.backend onnx.backend_rep
    onnx.error onnx.frontend onnx.helper onnx.workspace optimizer optimizer_context parallel_workers pipeline
    predictor.mobile_exporter predictor.predictor_exporter predictor.predictor_py_utils predictor.serde
    predictor_constants queue_util record_queue recurrent regularizer regularizer_context rnn_cell schema scope session
    task test_util text_file_reader timeout_guard transformations tt_core utils visualize workspace
"""


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_names_are_deliberate(name):
    module = import_module(name)
    assert sorted(module.__all__) == PUBLIC[name].split()
    assert all(hasattr(module, each) for each in module.__all__)


def test_the_modules_of_caffe2_python_are_deliberate():
    root = Path(import_module("c2jax.compat.python").__file__).parent
    paths = [path.relative_to(root).with_suffix("") for path in root.rglob("*.py") if path.stem != "__init__"]
    assert sorted(".".join(path.parts) for path in paths) == CAFFE2_MODULES.split()


def test_importing_changes_no_jax_setting_and_loads_nothing_heavy():
    script = (
        "import sys, jax; before = dict(jax.config.values); import c2jax; "
        "assert all(jax.config.values[name] == value for name, value in before.items()); "
        "assert not {'flax', 'torch', 'lmdb', 'onnx', 'onnxruntime', 'c2jax.compat'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
