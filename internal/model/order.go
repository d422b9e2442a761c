package model

// TrueFirst orders two conditions, for use in a chain of comparisons.
func TrueFirst(a, b bool) int { return FalseFirst(b, a) }

// FalseFirst is the reverse of TrueFirst.
func FalseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
