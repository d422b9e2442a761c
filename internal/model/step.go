package model

// StepKind says what a step does.
type StepKind string

// Rule names the rule that chose a step. Rules are few, so they can label a metric.
type Rule string

// BootID names one run of a daemon.
type BootID string

// StepWait does nothing.
const StepWait StepKind = "wait"
