package scope

import "context"

// Map calls fn for each input, as the tasks of a new scope, and returns the results
// in the order of the inputs. The error is that of [Options.Run]. Beside it, the
// calls that succeeded keep their results, and the others have the zero value.
func Map[In, Out any](ctx context.Context, o Options, inputs []In, fn func(ctx context.Context, in In) (Out, error)) ([]Out, error) {
	results := make([]Out, len(inputs))
	err := o.Run(ctx, func(_ context.Context, s *Scope) error {
		for i, in := range inputs {
			s.Go(func(ctx context.Context) error {
				out, err := fn(ctx, in)
				if err == nil {
					results[i] = out
				}
				return err
			})
		}
		return nil
	})
	return results, err
}
