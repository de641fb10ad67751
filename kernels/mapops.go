package kernels

// mapOps describes each MapOp to the planner and to the back ends. A back end's formula
// for an op goes by its name.
var mapOps = [...]struct {
	name     string
	operands int
	// integers is set if the op is defined on integers too.
	integers bool
	// costly is set if the op takes longer than reading its result from memory.
	costly bool
}{
	Fill:     {name: "Fill", integers: true},
	Copy:     {name: "Copy", operands: 1, integers: true},
	Affine:   {name: "Affine", operands: 1, integers: true},
	Abs:      {name: "Abs", operands: 1, integers: true},
	Sign:     {name: "Sign", operands: 1, integers: true},
	Clamp:    {name: "Clamp", operands: 1, integers: true},
	Not:      {name: "Not", operands: 1, integers: true},
	Axpby:    {name: "Axpby", operands: 2, integers: true},
	Mul:      {name: "Mul", operands: 2, integers: true},
	Max:      {name: "Max", operands: 2, integers: true},
	Min:      {name: "Min", operands: 2, integers: true},
	Equal:    {name: "Equal", operands: 2, integers: true},
	NotEqual: {name: "NotEqual", operands: 2, integers: true},
	Less:     {name: "Less", operands: 2, integers: true},
	LessEq:   {name: "LessEq", operands: 2, integers: true},
	And:      {name: "And", operands: 2, integers: true},
	Or:       {name: "Or", operands: 2, integers: true},
	MulAdd:   {name: "MulAdd", operands: 3, integers: true},
	Where:    {name: "Where", operands: 3, integers: true},

	Exp:          {name: "Exp", operands: 1},
	Expm1:        {name: "Expm1", operands: 1, costly: true},
	Log:          {name: "Log", operands: 1, costly: true},
	Log1p:        {name: "Log1p", operands: 1, costly: true},
	Sqrt:         {name: "Sqrt", operands: 1, costly: true},
	Rsqrt:        {name: "Rsqrt", operands: 1, costly: true},
	Sin:          {name: "Sin", operands: 1, costly: true},
	Cos:          {name: "Cos", operands: 1, costly: true},
	Tanh:         {name: "Tanh", operands: 1, costly: true},
	Sigmoid:      {name: "Sigmoid", operands: 1},
	Erf:          {name: "Erf", operands: 1, costly: true},
	Floor:        {name: "Floor", operands: 1},
	Ceil:         {name: "Ceil", operands: 1},
	Round:        {name: "Round", operands: 1},
	IsNaN:        {name: "IsNaN", operands: 1},
	IsFinite:     {name: "IsFinite", operands: 1},
	PowScalar:    {name: "PowScalar", operands: 1, costly: true},
	ReLU:         {name: "ReLU", operands: 1},
	SiLU:         {name: "SiLU", operands: 1},
	GELU:         {name: "GELU", operands: 1, costly: true},
	GELUTanh:     {name: "GELUTanh", operands: 1},
	Div:          {name: "Div", operands: 2},
	Pow:          {name: "Pow", operands: 2, costly: true},
	ReLUGrad:     {name: "ReLUGrad", operands: 2},
	SiLUGrad:     {name: "SiLUGrad", operands: 2},
	GELUGrad:     {name: "GELUGrad", operands: 2, costly: true},
	GELUTanhGrad: {name: "GELUTanhGrad", operands: 2, costly: true},
	TanhGrad:     {name: "TanhGrad", operands: 2},
	SigmoidGrad:  {name: "SigmoidGrad", operands: 2},
}

// MapOpCount is the number of functions.
const MapOpCount = len(mapOps)

func (op MapOp) String() string { return mapOps[op].name }

// Operands returns how many of a, b and c the function takes.
func (op MapOp) Operands() int { return mapOps[op].operands }

// TakesIntegers reports whether the function can be computed in int64.
func (op MapOp) TakesIntegers() bool { return mapOps[op].integers }

// Costly reports whether computing the function again is slower than reading its result.
func (op MapOp) Costly() bool { return mapOps[op].costly }
