package cudnn

// Values from cudnn_graph.h of cuDNN 9. Each comment is the name there.
const (
	backendConvolution        = 1  // CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR
	backendEngine             = 2  // CUDNN_BACKEND_ENGINE_DESCRIPTOR
	backendEngineConfig       = 3  // CUDNN_BACKEND_ENGINECFG_DESCRIPTOR
	backendHeuristic          = 4  // CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR
	backendPlan               = 5  // CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR
	backendForward            = 10 // CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR
	backendBackwardFilter     = 11 // CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR
	backendBackwardData       = 12 // CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR
	backendGraph              = 15 // CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR
	backendVariantPack        = 16 // CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR
	backendTensor             = 17 // CUDNN_BACKEND_TENSOR_DESCRIPTOR
	backendPointwise          = 0  // CUDNN_BACKEND_POINTWISE_DESCRIPTOR
	backendPointwiseOperation = 13 // CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR
	backendMatMul             = 18 // CUDNN_BACKEND_MATMUL_DESCRIPTOR
	backendMatMulOperation    = 19 // CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR
	backendReduction          = 21 // CUDNN_BACKEND_REDUCTION_DESCRIPTOR
	backendReductionOperation = 22 // CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR
	backendReshapeOperation   = 31 // CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR

	typeHandle            = 0  // CUDNN_TYPE_HANDLE
	typeDataType          = 1  // CUDNN_TYPE_DATA_TYPE
	typeBoolean           = 2  // CUDNN_TYPE_BOOLEAN
	typeInt64             = 3  // CUDNN_TYPE_INT64
	typeFloat             = 4  // CUDNN_TYPE_FLOAT
	typeVoidPointer       = 6  // CUDNN_TYPE_VOID_PTR
	typeConvolutionMode   = 7  // CUDNN_TYPE_CONVOLUTION_MODE
	typeHeuristicMode     = 8  // CUDNN_TYPE_HEUR_MODE
	typeNumericalNote     = 11 // CUDNN_TYPE_NUMERICAL_NOTE
	typePointwiseMode     = 14 // CUDNN_TYPE_POINTWISE_MODE
	typeBackendDescriptor = 15 // CUDNN_TYPE_BACKEND_DESCRIPTOR
	typeReductionOperator = 18 // CUDNN_TYPE_REDUCTION_OPERATOR_TYPE
	typeBehaviorNote      = 19 // CUDNN_TYPE_BEHAVIOR_NOTE

	convolutionComputeType = 100  // CUDNN_ATTR_CONVOLUTION_COMP_TYPE
	convolutionMode        = 101  // CUDNN_ATTR_CONVOLUTION_CONV_MODE
	convolutionDilations   = 102  // CUDNN_ATTR_CONVOLUTION_DILATIONS
	convolutionStrides     = 103  // CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES
	convolutionPadAfter    = 104  // CUDNN_ATTR_CONVOLUTION_POST_PADDINGS
	convolutionPadBefore   = 105  // CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS
	convolutionRank        = 106  // CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS
	heuristicMode          = 200  // CUDNN_ATTR_ENGINEHEUR_MODE
	heuristicGraph         = 201  // CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH
	heuristicResults       = 202  // CUDNN_ATTR_ENGINEHEUR_RESULTS
	configEngine           = 300  // CUDNN_ATTR_ENGINECFG_ENGINE
	planHandle             = 400  // CUDNN_ATTR_EXECUTION_PLAN_HANDLE
	planConfig             = 401  // CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG
	planWorkspace          = 402  // CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE
	forwardAlpha           = 700  // CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA
	forwardBeta            = 701  // CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA
	forwardConvolution     = 702  // CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC
	forwardW               = 703  // CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W
	forwardX               = 704  // CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X
	forwardY               = 705  // CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y
	dataAlpha              = 706  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA
	dataBeta               = 707  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA
	dataConvolution        = 708  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC
	dataW                  = 709  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W
	dataDX                 = 710  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX
	dataDY                 = 711  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY
	filterAlpha            = 712  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA
	filterBeta             = 713  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA
	filterConvolution      = 714  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC
	filterDW               = 715  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW
	filterX                = 716  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X
	filterDY               = 717  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY
	graphHandle            = 800  // CUDNN_ATTR_OPERATIONGRAPH_HANDLE
	graphOperations        = 801  // CUDNN_ATTR_OPERATIONGRAPH_OPS
	tensorAlignment        = 900  // CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT
	tensorDataType         = 901  // CUDNN_ATTR_TENSOR_DATA_TYPE
	tensorDimensions       = 902  // CUDNN_ATTR_TENSOR_DIMENSIONS
	tensorStrides          = 903  // CUDNN_ATTR_TENSOR_STRIDES
	tensorID               = 906  // CUDNN_ATTR_TENSOR_UNIQUE_ID
	tensorVirtual          = 907  // CUDNN_ATTR_TENSOR_IS_VIRTUAL
	tensorByValue          = 908  // CUDNN_ATTR_TENSOR_IS_BY_VALUE
	packIDs                = 1000 // CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS
	packPointers           = 1001 // CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS
	packWorkspace          = 1003 // CUDNN_ATTR_VARIANT_PACK_WORKSPACE
	engineNumericalNotes   = 1303 // CUDNN_ATTR_ENGINE_NUMERICAL_NOTE
	engineBehaviorNotes    = 1305 // CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE

	pointwiseMode        = 0    // CUDNN_ATTR_POINTWISE_MODE
	pointwiseComputeType = 1    // CUDNN_ATTR_POINTWISE_MATH_PREC
	pointwiseAxis        = 9    // CUDNN_ATTR_POINTWISE_AXIS
	pointwiseSettings    = 750  // CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR
	pointwiseX           = 751  // CUDNN_ATTR_OPERATION_POINTWISE_XDESC
	pointwiseB           = 752  // CUDNN_ATTR_OPERATION_POINTWISE_BDESC
	pointwiseY           = 753  // CUDNN_ATTR_OPERATION_POINTWISE_YDESC
	pointwiseT           = 758  // CUDNN_ATTR_OPERATION_POINTWISE_TDESC
	matMulComputeType    = 1500 // CUDNN_ATTR_MATMUL_COMP_TYPE
	matMulA              = 1520 // CUDNN_ATTR_OPERATION_MATMUL_ADESC
	matMulB              = 1521 // CUDNN_ATTR_OPERATION_MATMUL_BDESC
	matMulC              = 1522 // CUDNN_ATTR_OPERATION_MATMUL_CDESC
	matMulSettings       = 1523 // CUDNN_ATTR_OPERATION_MATMUL_DESC
	reductionOperator    = 1600 // CUDNN_ATTR_REDUCTION_OPERATOR
	reductionComputeType = 1601 // CUDNN_ATTR_REDUCTION_COMP_TYPE
	reductionX           = 1610 // CUDNN_ATTR_OPERATION_REDUCTION_XDESC
	reductionY           = 1611 // CUDNN_ATTR_OPERATION_REDUCTION_YDESC
	reductionSettings    = 1612 // CUDNN_ATTR_OPERATION_REDUCTION_DESC
	reshapeX             = 2200 // CUDNN_ATTR_OPERATION_RESHAPE_XDESC
	reshapeY             = 2201 // CUDNN_ATTR_OPERATION_RESHAPE_YDESC
)

// Members of C enumerations, which take four bytes.
const (
	dataFloat        int32 = 0  // CUDNN_DATA_FLOAT
	dataInt32        int32 = 4  // CUDNN_DATA_INT32
	dataBoolean      int32 = 11 // CUDNN_DATA_BOOLEAN
	dataBFloat16     int32 = 9  // CUDNN_DATA_BFLOAT16
	crossCorrelation int32 = 1  // CUDNN_CROSS_CORRELATION
	heuristicA       int32 = 3  // CUDNN_HEUR_MODE_A

	reduceAdd        int32 = 0   // CUDNN_REDUCE_TENSOR_ADD
	reduceMax        int32 = 3   // CUDNN_REDUCE_TENSOR_MAX
	pointwiseAdd     int32 = 0   // CUDNN_POINTWISE_ADD
	pointwiseMul     int32 = 1   // CUDNN_POINTWISE_MUL
	pointwiseDiv     int32 = 6   // CUDNN_POINTWISE_DIV
	pointwiseSub     int32 = 9   // CUDNN_POINTWISE_SUB
	pointwiseExp     int32 = 13  // CUDNN_POINTWISE_EXP
	pointwiseLog     int32 = 15  // CUDNN_POINTWISE_LOG
	pointwiseAtLeast int32 = 303 // CUDNN_POINTWISE_CMP_GE
	pointwiseIndex   int32 = 501 // CUDNN_POINTWISE_GEN_INDEX
	pointwiseSelect  int32 = 601 // CUDNN_POINTWISE_BINARY_SELECT

	noteTensorCore       int32 = 0 // CUDNN_NUMERICAL_NOTE_TENSOR_CORE
	noteDownConverts     int32 = 1 // CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS
	noteReducedPrecision int32 = 2 // CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION
	noteFFT              int32 = 3 // CUDNN_NUMERICAL_NOTE_FFT
	noteNondeterministic int32 = 4 // CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC
	noteWinograd         int32 = 5 // CUDNN_NUMERICAL_NOTE_WINOGRAD
	noteCompilesAtRun    int32 = 0 // CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION
)
