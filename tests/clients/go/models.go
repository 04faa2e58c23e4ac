package main

import (
	"context"

	"shortlist"
	"shortlist/shortlistv1"
)

// modelCall is the part of a case that models.py describes.
type modelCall struct {
	Model, Query string
	Truncate     bool
}

func (c testCase) askModel(
	ctx context.Context,
	client *shortlist.Client,
	request *shortlistv1.GenerateRequest,
	options []shortlist.CallOption,
) (outcome, error) {
	texts, query := c.Texts, c.Query
	if c.Bytes != nil && c.Mode == "rerank" && query == "" {
		query = string(c.Bytes)
	} else if c.Bytes != nil {
		texts = append(texts, string(c.Bytes))
	}
	switch c.Mode {
	case "embed":
		sent := &shortlistv1.EmbedRequest{Model: c.Model, Texts: texts, Truncate: c.Truncate}
		response, err := client.Embed(ctx, sent, options...)
		var vectors [][]float32
		for _, embedding := range response.GetEmbeddings() {
			vectors = append(vectors, embedding.Values)
		}
		return outcome{"vectors": vectors, "whole": toJSON(response)}, err
	case "rerank":
		sent := &shortlistv1.RerankRequest{
			Model: c.Model, Query: query, Texts: texts, Truncate: c.Truncate,
		}
		response, err := client.Rerank(ctx, sent, options...)
		var ranked [][]any
		for _, index := range response.GetRanking() {
			ranked = append(ranked, []any{index, response.Scores[index], texts[index]})
		}
		return outcome{"ranked": ranked, "whole": toJSON(response)}, err
	case "check":
		sent := &shortlistv1.CheckConstraintRequest{Constraint: request.Constraint, Model: c.Model}
		response, err := client.CheckConstraint(ctx, sent, options...)
		return outcome{"unmasked": append([]string{}, response.GetCheckedAfterwards()...)}, err
	}
	if c.Model == "" {
		info, err := client.ServerInfo(ctx, options...)
		return outcome{"whole": toJSON(info)}, err
	}
	info, err := client.ServerInfoFor(ctx, c.Model, options...)
	return outcome{"whole": toJSON(info)}, err
}
