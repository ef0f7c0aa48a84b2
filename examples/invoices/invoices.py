"""Pay a batch of invoices. If the batch fails or is cancelled, every payment is reversed."""

from datetime import timedelta

from pydantic import BaseModel, Field

from perdure.plugins import Plugin, WorkflowContext

plugin = Plugin()

APPROVAL_ABOVE = 9000


class Invoice(BaseModel):
    number: str
    text: str


class Fields(BaseModel):
    payee: str
    total: float = Field(gt=0, description="The amount due, with tax.")


class Summary(BaseModel):
    paid: float
    declined: list[str]


@plugin.workflow(version=1)
async def pay_invoices(ctx: WorkflowContext, invoices: list[Invoice]) -> Summary:
    """Read each invoice with a model, pay it, and close the batch a day later."""

    async def pay(invoice: Invoice) -> float:
        fields = await ctx.agent(instruct="Read this invoice.", input=invoice.text, output=Fields)
        if fields.total > APPROVAL_ABOVE:
            question = f"Pay {fields.total} to {fields.payee} for invoice {invoice.number}?"
            if not await ctx.approve(question, details=invoice):
                return 0
        await ctx.action(
            "pay", invoice=invoice.number, payee=fields.payee, amount=fields.total, undo="reverse"
        )
        return fields.total

    totals = await ctx.map(pay, invoices, concurrency=8)
    await ctx.sleep(timedelta(days=1))
    await ctx.action("close_batch", total=sum(totals))
    declined = [each.number for each, total in zip(invoices, totals, strict=True) if not total]
    return Summary(paid=sum(totals), declined=declined)
